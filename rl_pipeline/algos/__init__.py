"""PPO and A2C, the rollout they learn from, and their maths as pure functions."""
