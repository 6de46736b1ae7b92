# @package _global_
max_env_step: 500_000
algo:
  learn:
    learning_rate: {start: 7e-4, end: 0}
