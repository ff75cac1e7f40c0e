format_version: 4
name: custom
scale: smoke
seeds: 1
first_seed: 0
method: {name: trac}
env:
  name: gymnax
  id: Pendulum-v1
  arguments: {max_steps_in_episode: 20}
  clip_rewards: false
  episodic_life: false
learner:
  name: a2c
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
  entropy_cost: 0.01
  max_grad_norm: 0.5
  anneal: false
  unroll_length: 32
  activation: tanh
  layer_norm: false
  steps_per_update: 200
  gae_lambda: 1.0
evaluation:
  interval: 800
  episodes: 4
  sampled: true
  tasks: []
steps_per_task: 800
tasks:
- {}
- env:
    arguments: {max_steps_in_episode: 20, m: 1.5}
cycles: 1
