# @package _global_
# A starting point. With many agents, A2C's default rollout of 40 steps would hold one step of each.
algo:
  collect:
    n_sample: 512
    gae_lambda: 0.95
  learn:
    value_norm: true
    entropy_weight: 0.005
