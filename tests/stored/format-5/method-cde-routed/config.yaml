format_version: 5
name: custom
scale: smoke
seeds: 1
first_seed: 0
method: {name: cde-routed, stored_observations: 8}
env: {name: lottery, clip_rewards: false, episodic_life: false}
learner:
  name: dqn
  learning_rate: 5.0e-05
  discount: 0.99
  bootstrap_timeouts: true
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  network: auto
  channels: [8]
  memory: none
  memory_size: 128
  environments: 2
  hidden_sizes: [16]
  target_rate: 0.001
  exploration_decay: 5.0e-06
  exploration_floor: 0.0
  restart_exploration: true
  anneal: false
  batch_size: 32
  transitions_per_update: 8
  updates_per_round: 25
  replay_capacity: 1000000
  keep_replay: false
  fisher: softmax
  double: false
  n_step: 1
  activation: rational
  dueling: false
  layer_norm: false
evaluation:
  interval: 800
  episodes: 16
  sampled: false
  unseen_actions: false
  measure: return
  tasks: []
steps_per_task: 800
tasks:
- actions: [low, high]
- {}
cycles: 1
