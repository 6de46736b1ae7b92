# @package _global_
max_env_step: 1_000_000
algo:
  collect:
    n_sample: 4800
    discount_factor: 0.95
  learn:
    epoch_per_collect: 8
    batch_size: 600
    learning_rate: {start: 2e-3, end: 0}
    entropy_weight: 0.01
