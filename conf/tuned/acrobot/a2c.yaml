# @package _global_
# Based on RL Baselines3 Zoo's settings.
algo:
  collect:
    n_sample: 80
    reward_scaling: true
