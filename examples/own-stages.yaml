# A Flatland curriculum of your own: crl train examples/own-stages.yaml
env: flatland
method: cde
steps_per_stage: 4e4

tasks:
  - name: Routing
    stages:
      - env: {map: {kind: pathfinding, size: 8}}
      - env: {map: {kind: pathfinding, size: 24}}
  - name: Passing
    stages:
      - env: {map: {kind: deadlock, lanes: 2, trains: 2, speeds: [1]}}
      - env: {map: {kind: sparse, width: 30, height: 30, trains: 5, speeds: [1, 1/2]}}
        steps: 8e4

evaluation:
  # Evaluated as well as the tasks above. The last gives the headline figures.
  tasks:
    - env: {map: corridor}
