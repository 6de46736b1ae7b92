# @package _global_
max_env_step: 500_000
algo:
  collect:
    n_sample: 128
  learn:
    learning_rate: {start: 1e-3, end: 0}
    value_norm: true
