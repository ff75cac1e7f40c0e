"""A diffusion model of short trajectories, for TDGR."""
