# @package _global_
max_env_step: 3_000_000
algo:
  collect:
    n_sample: 2048
    gae_lambda: 0.95
  learn:
    optimizer: adam
    learning_rate: {start: 2e-3, end: 0}
    adv_norm: rollout
    value_norm: true
