format_version: 2
name: custom
scale: smoke
seeds: 1
first_seed: 0
method: {name: ppo, steps_per_update: 200, gae_lambda: 0.95, clip: 0.2, epochs: 10,
  minibatches: 8}
env:
  name: flatland
  backend: native
  observation: compact
  action_mask: true
  choices_only: false
  route_actions: false
  wait_steps: 1
  progress_reward: true
  lateness_penalty: false
  delay_penalty: 0.0
  overdue_penalty: 0.0
  deadlock_penalty: 0.0
  standing_penalty: 0.0
  pool_size: 8
  evaluation_pool_size: 4
  map:
    kind: sparse
    width: 64
    height: 64
    cities: 8
    rails_between_cities: 3
    rail_pairs_in_city: 4
    trains: 14
    speeds: [0.8, 0.6, 0.4, 0.2]
    malfunction_rate: 0.001
    malfunction_duration: [10, 30]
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
  entropy_cost: 0.01
  max_grad_norm: 0.5
evaluation:
  interval: 200
  episodes: 1
  sampled: false
  tasks: []
steps_per_task: 400
tasks:
- env:
    map:
      kind: corridor
      trains: 7
      speeds: [1.0]
      malfunction_rate: 0.001
      malfunction_duration: [10, 30]
  steps: 400
- env:
    map:
      kind: corridor
      trains: 7
      speeds: [1.0]
      malfunction_rate: 0.001
      malfunction_duration: [10, 30]
  steps: 400
