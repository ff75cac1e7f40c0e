# Trains the shipped MiniGrid agent further, in a larger room. Run it from the clone's top folder.
start_from: checkpoints/minigrid-aacl
env: minigrid
method: aacl
tasks:
  - name: Large room
    env: {size: 12}
