format_version: 2
name: normalised
scale: smoke
seeds: 1
first_seed: 0
method: {name: ppo, steps_per_update: 200, gae_lambda: 0.95, clip: 0.2, epochs: 10,
  minibatches: 8}
env:
  name: gymnasium
  id: Normalised-v0
  arguments: {}
  time_limit: null
  action_masks: true
  merge_stacks: true
  frames: 1
  keep_statistics: true
  clip_rewards: false
  episodic_life: false
learner:
  scale_observations: true
  scale_rewards: true
  blue_screen: false
  learning_rate: 0.01
  discount: 0.99
  environments: 2
  bootstrap_timeouts: true
  hidden_sizes: [16]
  entropy_cost: 0.01
  max_grad_norm: 0.5
evaluation:
  interval: 800
  episodes: 4
  sampled: true
  tasks: []
steps_per_task: 400
tasks:
- {}
- env:
    arguments: {level: 500}
