"""MiniGrid's rooms and mazes, written in JAX."""
