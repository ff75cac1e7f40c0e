"""Flatland's scenario pools and scenario files, which no other environment has."""
