# @package _global_
max_env_step: 100_000
algo:
  collect:
    n_sample: 1024
  learn:
    learning_rate: {start: 5e-4, end: 0}
