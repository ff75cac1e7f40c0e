"""The bridge to simulators that run outside JAX. It imports nothing, so that workers need not load JAX."""
