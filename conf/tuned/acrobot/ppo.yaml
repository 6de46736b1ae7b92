# @package _global_
# Based on RL Baselines3 Zoo's settings.
algo:
  collect:
    n_sample: 4096
    gae_lambda: 0.94
  learn:
    epoch_per_collect: 4
