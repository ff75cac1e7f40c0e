name: dqn
scale: smoke
seeds: 4
first_seed: 0
method:
  name: cde
  ewc_lambda: 1000.0
  fisher_samples: 32
  most_anchors: 2
  threshold: 1.0
  omega: [1.0]
  children: one
  score_episodes: 10
  rank_by: score
env: {name: minigrid, size: 4, random_start: true, frames: 3}
learner:
  learning_rate: 5.0e-05
  discount: 0.99
  environments: 2
  bootstrap_timeouts: true
  hidden_sizes: [4]
  target_rate: 0.001
  exploration_decay: 5.0e-06
  exploration_floor: 0.0
  anneal: false
  batch_size: 32
  transitions_per_update: 8
  updates_per_round: 25
  replay_capacity: 400
  double: false
  n_step: 1
  activation: rational
  dueling: false
  layer_norm: false
evaluation:
  interval: 400
  episodes: 16
  tasks: []
steps_per_task: 400
tasks:
- actions: [left, right, forward]
- {}
