# @package _global_
max_env_step: 1_000_000
model:
  encoder_hidden_size_list: [256, 256]
  activation: relu
  obs_norm: false
algo:
  collect:
    n_sample: 4096
  learn:
    epoch_per_collect: 4
    batch_size: 256
    learning_rate: {start: 1e-3, end: 0}
    entropy_weight: 0.02
