# A task that needs a memory. Compare it with --set learner.memory=none, and with --learner ppo or a2c.
env:
  name: gymnax
  id: MemoryChain-bsuite
learner:
  name: impala
  memory: gru
tasks:
  - name: Memory chain
steps_per_task: 64_000
evaluation:
  episodes: 400
  sampled: false
