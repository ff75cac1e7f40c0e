name: flatland-plus
preset: flatland-plus
scale: cpu
seeds: 1
first_seed: 2
method:
  name: cde
  ewc_lambda: 1.0
  fisher_samples: 1024
  most_anchors: 1
  threshold: 1.0
  omega: [1.0]
  children: one
  score_episodes: 200
  rank_by: completion
env:
  name: flatland
  backend: native
  observation: routes
  action_mask: true
  choices_only: true
  route_actions: true
  wait_steps: 4
  progress_reward: false
  lateness_penalty: false
  delay_penalty: 0.001
  overdue_penalty: 1.0
  deadlock_penalty: 2.0
  standing_penalty: 0.008
  pool_size: 2048
  evaluation_pool_size: 512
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
  discount: 0.995
  environments: 32
  bootstrap_timeouts: false
  hidden_sizes: [256, 256]
  target_rate: 0.02
  exploration_decay: 2.0e-05
  exploration_floor: 0.002
  anneal: true
  batch_size: 256
  transitions_per_update: 128
  updates_per_round: 16
  replay_capacity: 500000
  double: true
  n_step: 5
  activation: rational
  dueling: true
  layer_norm: true
evaluation:
  interval: 3000000
  episodes: 64
  tasks:
  - name: Sparse 30×30
    env:
      map:
        kind: sparse
        width: 30
        height: 30
        cities: 2
        rails_between_cities: 2
        rail_pairs_in_city: 2
        trains: 7
        speeds: [0.8, 0.6, 0.4, 0.2]
        malfunction_rate: 0.001
        malfunction_duration: [10, 30]
  - name: Sparse 64×64
    env:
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
steps_per_task: 3000000
steps_per_stage: 20000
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
- env:
    map:
      kind: varied
      width: 64
      height: 64
      cities: 8
      rails_between_cities: 3
      rail_pairs_in_city: 4
      trains: 32
      speeds: [1.0, 1.0, 0.8, 0.6, 0.5, 0.4, 0.3333333333333333, 0.25, 0.2]
      malfunction_rate: 0.005
      malfunction_duration: [5, 50]
