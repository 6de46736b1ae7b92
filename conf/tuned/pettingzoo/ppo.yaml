# @package _global_
# A starting point.
max_env_step: 500_000
algo:
  collect:
    n_sample: 4096
  learn:
    epoch_per_collect: 6
    batch_size: 256
    learning_rate: {start: 2e-3, end: 0}
    # With little entropy, self-play settles on a few lines of play and never finds its weak spots.
    # The first value suits discrete actions. Give continuous ones the second.
    entropy_weight: ${rl_pipeline.if_self_play:0.25,0.01}
