# 3 methods × 2 learning rates × 4 seeds: 24 runs in 3 compiled programs.
name: learning-rates
presets: [minigrid-contraction]
methods: [aacl, ft, online-ewc]
seeds: 4
grid:
  learner.learning_rate: [1e-3, 3e-3]
slurm:
  cpus: 2
  time: 1h
