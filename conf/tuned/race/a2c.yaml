# @package _global_
# Keep RMSprop: with Adam, or with rollouts of four steps per racer, A2C often collapses here.
max_env_step: 3_000_000
model:
  # A learnt standard deviation shrinks until exploration stops and A2C's updates become too large.
  # With a fixed one, an entropy bonus has no effect on the continuous actions.
  sigma_type: fixed
algo:
  collect:
    n_sample: 2048
    gae_lambda: 0.95
  learn:
    learning_rate: {start: 1e-3, end: 0}
    adv_norm: rollout
    value_norm: true
