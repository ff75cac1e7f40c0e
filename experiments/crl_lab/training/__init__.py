"""What the driver checks and records around a run's training."""
