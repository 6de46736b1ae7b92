# @package _global_
# DPPO's clip ratio of 0.01 is not used. It applies to the mean log-probability over a chunk,
# whereas log-probabilities are summed here.
max_env_step: 400_000
model:
  randn_clip_value: 3.0
algo:
  collect:
    n_sample: 8192
    discount_factor: 0.97
  learn:
    epoch_per_collect: 4
    batch_size: 1024
    learning_rate: {start: 5e-4, end: 0}
    critic_warmup_updates: 4
