# @package _global_
max_env_step: 10_000_000
algo:
  learn:
    value_weight: 0.25
    entropy_weight: 0.01
