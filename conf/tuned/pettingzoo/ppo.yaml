# @package _global_
# A starting point. The entropy bonus keeps self-play exploring, so that it finds its own weak spots.
max_env_step: 500_000
algo:
  collect:
    n_sample: 4096
  learn:
    epoch_per_collect: 6
    batch_size: 256
    learning_rate: {start: 2e-3, end: 0}
    entropy_weight: {start: 0.1, end: 0.02}
