"""Training a run, and restoring it to evaluate or export its policies."""
