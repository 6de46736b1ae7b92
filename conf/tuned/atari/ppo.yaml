# @package _global_
# The usual Atari settings (Schulman et al., 2017), as RL Baselines3 Zoo has them.
max_env_step: 10_000_000
algo:
  collect:
    n_sample: 1024
  learn:
    epoch_per_collect: 4
    batch_size: 256
    learning_rate: {start: 2.5e-4, end: 0}
    clip_ratio: {start: 0.1, end: 0}
    entropy_weight: 0.01
    value_norm: false
