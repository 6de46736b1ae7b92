# @package _global_
# After RL Baselines3 Zoo.
algo:
  collect:
    n_sample: 80
    reward_scaling: true
