"""The host back end, which runs flatland-rl itself in worker processes."""
