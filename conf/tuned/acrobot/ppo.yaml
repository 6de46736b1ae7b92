# @package _global_
# After RL Baselines3 Zoo.
algo:
  collect:
    n_sample: 4096
    gae_lambda: 0.94
  learn:
    epoch_per_collect: 4
