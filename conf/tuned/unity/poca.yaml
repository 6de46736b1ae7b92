# @package _global_
# A starting point for scenes with a dozen agents or more, near ML-Agents' own defaults.
max_env_step: 500_000
algo:
  collect:
    n_sample: 4096
  learn:
    epoch_per_collect: 3
    batch_size: 256
    learning_rate: {start: 3e-4, end: 0}
    entropy_weight: 0.005
