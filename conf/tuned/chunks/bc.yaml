# @package _global_
max_env_step: 1_000_000
algo:
  collect:
    n_sample: 8192
  learn:
    batch_size: 256
    learning_rate: {start: 2e-3, end: 0}
