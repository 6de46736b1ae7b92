# @package _global_
max_env_step: 500_000
algo:
  collect:
    n_sample: 64
    discount_factor: 0.95
    gae_lambda: 0.9
  learn:
    learning_rate: {start: 1e-3, end: 0}
    value_norm: true
    adv_norm: rollout
