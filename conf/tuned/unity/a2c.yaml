# @package _global_
# A starting point: with many agents, 40 steps would be one step for each.
algo:
  collect:
    n_sample: 512
    gae_lambda: 0.95
  learn:
    value_norm: true
    entropy_weight: 0.005
