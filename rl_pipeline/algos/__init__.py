"""PPO, A2C and behavioural cloning, with their losses as pure functions."""
