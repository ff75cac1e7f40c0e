"""The compiled Flatland beside flatland-rl, step by step."""
