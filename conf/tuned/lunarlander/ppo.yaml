# @package _global_
# Based on RL Baselines3 Zoo's settings.
algo:
  collect:
    n_sample: 16_384
    discount_factor: 0.999
    gae_lambda: 0.98
  learn:
    epoch_per_collect: 4
    entropy_weight: 0.01
