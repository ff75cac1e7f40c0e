name: minigrid-contraction
preset: minigrid-contraction
scale: cpu
seeds: 1
first_seed: 0
method: {name: aacl, ewc_lambda: 20000.0, ssl_learning_rate: 0.001, embedding_size: 256,
  exploration_steps: 10000, encoder_input: newest, ssl_softmax: seen, ssl_epochs: 10,
  ssl_batch_size: 256}
env: {name: minigrid, size: 6, random_start: true, frames: 3}
learner:
  learning_rate: 0.001
  discount: 0.99
  entropy_cost: 0.01
  value_cost: 0.5
  max_grad_norm: 40.0
  batch_size: 32
  unroll_length: 20
  policy_lag: 1
  mask_in_loss: true
  bootstrap_timeouts: true
  sample_spacing: 1
  network: auto
  precision: float32
  normalise: false
  blue_screen: false
  channels: [16, 32, 32]
  hidden_size: 64
  observation_divisor: 1.0
evaluation:
  interval: 32000
  episodes: 50
  tasks: []
steps_per_task: 320000
tasks:
- actions: [turn-left, turn-right, forward, left, right, forward-left, forward-right]
- actions: [turn-left, turn-right, forward, left, right]
- actions: [turn-left, turn-right, forward]
