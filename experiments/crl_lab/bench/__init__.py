"""Benchmarks: speed and memory, beside peers and the machine's limit."""
