"""PPO, A2C, POCA and behavioural cloning, with their losses as pure functions."""
