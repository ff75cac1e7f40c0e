format_version: 3
name: custom
scale: smoke
seeds: 1
first_seed: 0
method: {name: ft}
env: {name: lottery, clip_rewards: false, episodic_life: false}
learner:
  name: impala
  learning_rate: 0.0004
  discount: 0.99
  bootstrap_timeouts: true
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  network: auto
  channels: [8]
  memory: none
  memory_size: 128
  entropy_cost: 0.01
  value_cost: 0.5
  max_grad_norm: 40.0
  batch_size: 8
  unroll_length: 20
  policy_lag: 1
  mask_in_loss: true
  sample_spacing: 1
  hidden_size: 16
  precision: float32
  normalise: false
  observation_divisor: 1.0
evaluation:
  interval: 800
  episodes: 16
  sampled: false
  tasks: []
steps_per_task: 1600
tasks:
- actions: [low, high]
- {}
