# Continuous actions: PPO swings gymnax's pendulum up. It needs the `gymnax` extra.
env: {name: gymnax, id: Pendulum-v1}
learner: {name: ppo, discount: 0.95}
tasks:
  - name: Pendulum
