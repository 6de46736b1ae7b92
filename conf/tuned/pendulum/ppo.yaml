# @package _global_
max_env_step: 200_000
algo:
  collect:
    discount_factor: 0.95
  learn:
    batch_size: 256
    learning_rate: {start: 1e-3, end: 0}
