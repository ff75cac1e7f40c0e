"""Flatland's train scheduling. Nothing is imported here, so that worker processes need not load JAX."""
