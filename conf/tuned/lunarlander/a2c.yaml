# @package _global_
# Based on RL Baselines3 Zoo's settings.
algo:
  collect:
    n_sample: 80
    discount_factor: 0.995
  learn:
    learning_rate: {start: 8.3e-4, end: 0}
    entropy_weight: 1e-5
