# A gymnax environment, compiled with the learner. It needs the `gymnax` extra.
env: {name: gymnax, id: SpaceInvaders-MinAtar}
method: aacl
tasks:
  - actions: [noop, fire]
  - actions: [noop, fire, left]
  - actions: [noop, fire, left, right]
