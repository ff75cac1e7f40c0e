name: impala
scale: smoke
seeds: 4
first_seed: 0
method: {name: aacl, ewc_lambda: 20000.0, ssl_learning_rate: 0.001, embedding_size: 16,
  exploration_steps: 200, encoder_input: newest, ssl_softmax: seen, ssl_epochs: 2,
  ssl_batch_size: 256}
env: {name: minigrid, size: 4, random_start: true, frames: 3}
learner:
  learning_rate: 0.0004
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
  blue_screen: false
  channels: [2]
  hidden_size: 4
  observation_divisor: 1.0
evaluation:
  interval: 800
  episodes: 16
  tasks: []
steps_per_task: 800
tasks:
- actions: [left, right, forward]
- {}
