"""Wrappers that work on any environment, compiled or hosted."""
