format_version: 3
name: custom
scale: smoke
seeds: 1
first_seed: 0
method:
  name: ewc+cbp+clear
  ewc: {ewc_lambda: 100.0, fisher_samples: 32, warmup_steps: 0, over_tasks: mean}
  cbp: {replacement_rate: 1.0e-05, maturity: 1000, utility_decay: 0.99}
  clear: {replay_steps: 400, policy_cloning_cost: 1.0, value_cloning_cost: 0.005}
env: {name: lottery, clip_rewards: false, episodic_life: false}
learner:
  name: ppo
  learning_rate: 5.0e-05
  discount: 0.99
  bootstrap_timeouts: true
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  network: auto
  channels: [8]
  memory: gru
  memory_size: 4
  environments: 2
  hidden_sizes: [16]
  entropy_cost: 0.01
  max_grad_norm: 0.5
  anneal: false
  unroll_length: 32
  steps_per_update: 200
  gae_lambda: 0.95
  clip: 0.2
  epochs: 2
  minibatches: 2
evaluation:
  interval: 400
  episodes: 16
  sampled: false
  tasks: []
steps_per_task: 1600
tasks:
- actions: [low, high]
- {}
