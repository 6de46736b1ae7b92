"""PPO, A2C, POCA, behavioural cloning and learnt rewards, with losses as pure functions."""
