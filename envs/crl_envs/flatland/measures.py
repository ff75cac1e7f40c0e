"""The CDE paper's reward, and what both back ends report of an episode."""

PROGRESS_REWARD, IDLE_REWARD = -0.05, -1.0
MEASURES = ("return", "completion", "score", "normalised_reward")
REFERENCES = ("random", "shortest-path", "deadlock-avoidance")
