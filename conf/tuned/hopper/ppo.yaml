# @package _global_
# Based on Tianshou's MuJoCo settings.
model:
  initial_log_std: -0.5
algo:
  learn:
    learning_rate: {start: 3e-4, end: 0}
    value_weight: 0.25
    recompute_adv: true
