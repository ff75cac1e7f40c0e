name: flatland-custom
preset: flatland-custom
scale: cpu
seeds: 1
first_seed: 0
method:
  name: cde
  ewc_lambda: 1000.0
  fisher_samples: 1024
  most_anchors: 2
  threshold: 1.0
  omega: [1.0]
  children: one
  score_episodes: 10
  rank_by: score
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
  pool_size: 2048
  evaluation_pool_size: 1024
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
learner:
  learning_rate: 0.0003
  discount: 0.95
  environments: 8
  bootstrap_timeouts: true
  hidden_sizes: [128, 128]
  target_rate: 0.02
  exploration_decay: 5.0e-06
  exploration_floor: 0.0
  anneal: false
  batch_size: 128
  transitions_per_update: 8
  updates_per_round: 25
  replay_capacity: 1000000
  double: false
  n_step: 1
  activation: rational
  dueling: false
  layer_norm: false
evaluation:
  interval: 160000
  episodes: 32
  tasks:
  - env:
      map:
        kind: pathfinding
        size: 32
        trains: 1
        speeds: [1.0]
        malfunction_rate: 0.0
        malfunction_duration: [0, 0]
  - env:
      map:
        kind: malfunction
        trains: 8
        speeds: [0.8, 0.6, 0.4, 0.2]
        malfunction_rate: 0.01
        malfunction_duration: [100, 100]
  - env:
      map:
        kind: deadlock
        width: 32
        lanes: 4
        link_probability: 0.5
        trains: 16
        speeds: [0.8, 0.6, 0.4, 0.2]
        malfunction_rate: 0.015625
        malfunction_duration: [1, 10]
  - env:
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
  - env:
      map:
        kind: corridor
        trains: 7
        speeds: [1.0]
        malfunction_rate: 0.001
        malfunction_duration: [10, 30]
steps_per_stage: 80000
tasks:
- name: Pathfinding
  stages:
  - env:
      map:
        kind: pathfinding
        size: 4
        trains: 1
        speeds: [1.0]
        malfunction_rate: 0.0
        malfunction_duration: [0, 0]
  - env:
      map:
        kind: pathfinding
        size: 8
        trains: 1
        speeds: [1.0]
        malfunction_rate: 0.0
        malfunction_duration: [0, 0]
  - env:
      map:
        kind: pathfinding
        size: 16
        trains: 1
        speeds: [1.0]
        malfunction_rate: 0.0
        malfunction_duration: [0, 0]
  - env:
      map:
        kind: pathfinding
        size: 32
        trains: 1
        speeds: [1.0]
        malfunction_rate: 0.0
        malfunction_duration: [0, 0]
- name: Malfunction
  stages:
  - env:
      map:
        kind: malfunction
        trains: 5
        speeds: [0.2]
        malfunction_rate: 0.01
        malfunction_duration: [100, 100]
  - env:
      map:
        kind: malfunction
        trains: 6
        speeds: [0.8, 0.2]
        malfunction_rate: 0.01
        malfunction_duration: [100, 100]
  - env:
      map:
        kind: malfunction
        trains: 7
        speeds: [0.8, 0.8, 0.4, 0.2]
        malfunction_rate: 0.01
        malfunction_duration: [100, 100]
  - env:
      map:
        kind: malfunction
        trains: 8
        speeds: [0.8, 0.6, 0.4, 0.2]
        malfunction_rate: 0.01
        malfunction_duration: [100, 100]
- name: Deadlock
  stages:
  - env:
      map:
        kind: deadlock
        width: 32
        lanes: 2
        link_probability: 1.0
        trains: 2
        speeds: [0.2]
        malfunction_rate: 0.015625
        malfunction_duration: [1, 10]
  - env:
      map:
        kind: deadlock
        width: 32
        lanes: 2
        link_probability: 0.8
        trains: 4
        speeds: [0.8, 0.2]
        malfunction_rate: 0.015625
        malfunction_duration: [1, 10]
  - env:
      map:
        kind: deadlock
        width: 32
        lanes: 4
        link_probability: 0.6
        trains: 8
        speeds: [0.8, 0.8, 0.4, 0.2]
        malfunction_rate: 0.015625
        malfunction_duration: [1, 10]
  - env:
      map:
        kind: deadlock
        width: 32
        lanes: 4
        link_probability: 0.5
        trains: 16
        speeds: [0.8, 0.6, 0.4, 0.2]
        malfunction_rate: 0.015625
        malfunction_duration: [1, 10]
