# Each task drops some actions and adds others. The last one also has a larger room.
env:
  name: minigrid
  size: 6
method:
  name: aacl
  ewc_lambda: 2e4
learner:
  learning_rate: 0.001
steps_per_task: 320000
seeds: 2
tasks:
  - name: turning
    actions: [turn-left, turn-right, forward]
  - name: one turn
    actions: [turn-right, forward, left, right]
  - name: large room
    actions: [turn-right, forward, forward-left, forward-right]
    env: {size: 8}
    steps: 160000
