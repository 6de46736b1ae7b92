# @package _global_
max_env_step: 100_000
algo:
  collect:
    n_sample: 256
  learn:
    batch_size: 256
    learning_rate: {start: 1e-3, end: 0}
    clip_ratio: {start: 0.2, end: 0}
