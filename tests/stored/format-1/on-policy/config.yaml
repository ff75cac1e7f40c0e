name: on-policy
scale: smoke
seeds: 4
first_seed: 0
method: {name: ppo, steps_per_update: 200, gae_lambda: 0.95, clip: 0.2, epochs: 10,
  minibatches: 8}
env: {name: minigrid, size: 4, random_start: true, frames: 3}
learner:
  learning_rate: 5.0e-05
  discount: 0.99
  environments: 2
  bootstrap_timeouts: true
  hidden_sizes: [4]
  entropy_cost: 0.01
  max_grad_norm: 0.5
evaluation:
  interval: 400
  episodes: 16
  tasks: []
steps_per_task: 400
tasks:
- actions: [left, right, forward]
- {}
