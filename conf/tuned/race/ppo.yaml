# @package _global_
max_env_step: 1_000_000
algo:
  collect:
    n_sample: 8192
  learn:
    epoch_per_collect: 2
    batch_size: 1024
    learning_rate: {start: 2e-3, end: 0}
    # With a weight of 0 or 0.01, some seeds stop exploring before they find the way round v_bay.
    entropy_weight: {start: 0.04, end: 0}
