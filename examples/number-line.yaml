# crl train examples/number-line.yaml --plugin examples/number_line.py
env: {name: number-line, cells: 12}
method: aacl
tasks:
  - actions: [left, right]
  - actions: [left, right, jump-left, jump-right]
