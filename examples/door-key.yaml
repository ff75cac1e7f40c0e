# Gymnasium environments, in worker processes. These need the `minigrid` extra.
env: {name: gymnasium, id: MiniGrid-Empty-Random-5x5-v0}
method: ft
steps_per_task: 1e5
tasks:
  - actions: [left, right, forward]
  - actions: [left, right, forward, pickup, toggle]
    env: {id: MiniGrid-DoorKey-5x5-v0}
