# @package _global_
max_env_step: 100_000
algo:
  collect:
    n_sample: 512
    discount_factor: 0.95
    gae_lambda: 0.9
  learn:
    epoch_per_collect: 6
    batch_size: 128
    learning_rate: {start: 3e-4, end: 0}
    entropy_weight: 0.01
