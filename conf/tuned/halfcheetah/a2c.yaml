# @package _global_
# Based on Tianshou's MuJoCo settings.
model:
  initial_log_std: -0.5
algo:
  collect:
    n_sample: 80
    gae_lambda: 0.95
  learn:
    learning_rate: {start: 7e-4, end: 0}
    value_norm: true
