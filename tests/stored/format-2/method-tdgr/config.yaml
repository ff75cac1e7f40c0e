format_version: 2
name: minigrid-complete
preset: minigrid-complete
scale: smoke
seeds: 1
first_seed: 0
method:
  name: tdgr
  window: 16
  generator_widths: [8]
  generator_target: clean
  noise_levels: 4
  generator_learning_rate: 0.0001
  generator_batch_size: 4
  generator_updates: 4
  generator_first_updates: 0
  cloning_cost: 1.0
  stored_windows: 16
  generated_share: 0.9
env: {name: minigrid, size: 6, random_start: true, frames: 3, clip_rewards: false,
  episodic_life: false}
learner:
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  learning_rate: 0.003
  discount: 0.99
  entropy_cost: 0.01
  value_cost: 0.5
  max_grad_norm: 40.0
  batch_size: 8
  unroll_length: 20
  policy_lag: 1
  mask_in_loss: true
  bootstrap_timeouts: true
  sample_spacing: 1
  network: auto
  precision: float32
  normalise: false
  channels: [8]
  hidden_size: 16
  observation_divisor: 1.0
evaluation:
  interval: 800
  episodes: 4
  sampled: false
  tasks: []
steps_per_task: 1600
tasks:
- actions: [turn-left, forward]
  name: turn-left, forward
- actions: [turn-right, left]
  name: turn-right, left
- actions: [turn-left, right]
  name: turn-left, right
