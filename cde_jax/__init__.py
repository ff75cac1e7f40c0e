"""The package reserved for Continual DQN Expansion (CDE). It has no learner yet."""
