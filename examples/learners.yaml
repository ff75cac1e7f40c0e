# Four methods on three learners, as in docs/guides/learners-and-methods.md:  crl sweep examples/learners.yaml
presets: [minigrid-complete]
learners: [impala, ppo, dqn]
methods: [ft, ewc, clear, packnet]
seeds: 3
