format_version: 2
name: cartpole-physics
preset: cartpole-physics
scale: smoke
seeds: 1
first_seed: 0
method: {name: dqn-cbp, replacement_rate: 0.01, maturity: 10, utility_decay: 0.99}
env:
  name: gymnax
  id: CartPole-v1
  arguments: {}
  clip_rewards: false
  episodic_life: false
learner:
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  learning_rate: 0.003
  discount: 0.99
  environments: 2
  bootstrap_timeouts: true
  hidden_sizes: [16]
  target_rate: 0.001
  exploration_decay: 5.0e-06
  exploration_floor: 0.0
  anneal: false
  batch_size: 32
  transitions_per_update: 8
  updates_per_round: 25
  replay_capacity: 1000000
  double: false
  n_step: 1
  activation: rational
  dueling: false
  layer_norm: false
evaluation:
  interval: 400
  episodes: 4
  sampled: true
  tasks: []
steps_per_task: 800
tasks:
- {name: Standard}
- name: Long pole
  env:
    arguments: {length: 1.5, polemass_length: 0.15}
- name: Reversed
  env:
    arguments: {force_mag: -10.0}
