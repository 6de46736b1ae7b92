# @package _global_
# Until the first reward, advantages are only the critic's noise. Standardised, they would drive
# the policy away from the random play that first finds the goal.
max_env_step: 100_000
algo:
  collect:
    n_sample: 1024
  learn:
    learning_rate: {start: 1e-3, end: 0}
    adv_norm: none
    value_norm: false
    entropy_weight: 0.003
