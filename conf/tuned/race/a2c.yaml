# @package _global_
# Keep RMSprop: with Adam, or with rollouts of four steps a racer, A2C often collapses here.
max_env_step: 3_000_000
model:
  # A learnt std shrinks until exploring stops and A2C's steps become too large. With this one,
  # an entropy bonus has no effect on the throttle.
  sigma_type: fixed
algo:
  collect:
    n_sample: 2048
    gae_lambda: 0.95
  learn:
    learning_rate: {start: 1e-3, end: 0}
    adv_norm: rollout
    value_norm: true
