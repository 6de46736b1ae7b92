# Advantage Actor-Critic, which makes one pass over each rollout.
# Keys that have no comment here are explained in ppo.yaml.
_target_: rl_pipeline.A2C
collect:
  n_sample: 40
  min_horizon: 16
  discount_factor: 0.99
  gae_lambda: 1.0
  value_lambda: null
  reward_scaling: false
learn:
  batch_size: null  # null takes one gradient step on the whole rollout
  optimizer: rmsprop
  learning_rate: 7e-4
  betas: null
  eps: 1e-5
  value_weight: 0.5
  entropy_weight: 0.0
  entropy_per_branch: false
  adv_norm: none
  value_norm: false
  value_norm_type: popart
  centre_values: false
  grad_clip_value: 0.5
  ignore_done: false
  time_limit_is_done: false
  critic_learning_rate: null
  critic_epoch_per_collect: null
  critic_warmup_updates: 0
