format_version: 4
name: custom
scale: smoke
seeds: 1
first_seed: 0
method:
  name: l2-init+redo
  l2_init: {l2_lambda: 0.0001}
  redo: {dormant_threshold: 0.1, interval: 1000}
env: {name: lottery, clip_rewards: false, episodic_life: false}
learner:
  name: ppo
  learning_rate: 5.0e-05
  discount: 0.99
  bootstrap_timeouts: true
  scale_observations: true
  scale_rewards: false
  blue_screen: false
  network: auto
  channels: [8]
  memory: none
  memory_size: 128
  environments: 2
  hidden_sizes: [8]
  entropy_cost: 0.01
  max_grad_norm: 0.5
  anneal: false
  unroll_length: 32
  activation: crelu
  layer_norm: true
  steps_per_update: 200
  gae_lambda: 0.95
  clip: 0.2
  epochs: 10
  minibatches: 8
evaluation:
  interval: 800
  episodes: 4
  sampled: true
  tasks: []
steps_per_task: 800
tasks:
- wrappers: {shift: 2.0, reward_scale: 0.01}
  reference_return: 750.0
- env: {name: minigrid, size: 6, random_start: true, frames: 3, clip_rewards: false,
    episodic_life: false}
  wrappers: {permute: true}
cycles: 2
