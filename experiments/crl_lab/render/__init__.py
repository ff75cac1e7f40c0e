"""Animations of a restored policy."""
