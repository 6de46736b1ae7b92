# @package _global_
# Textbook A2C: one gradient step a rollout, on raw advantages.
defaults:
  - override /env: cartpole
  - override /algo: a2c
  - override /task: none
max_env_step: 500_000
algo:
  learn:
    value_weight: 0.25
    entropy_weight: 0.01
