# @package _global_
# After RL Baselines3 Zoo's settings for CartPole-v1.
max_env_step: 100_000
algo:
  collect:
    n_sample: 256
    discount_factor: 0.98
    gae_lambda: 0.8
  learn:
    epoch_per_collect: 20
    batch_size: 256
    learning_rate: {start: 1e-3, end: 0}
    clip_ratio: {start: 0.2, end: 0}
