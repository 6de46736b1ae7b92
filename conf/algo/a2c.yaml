# Advantage Actor-Critic: one pass over each rollout. (s): a number or a schedule, as in ppo.yaml.
_target_: rl_pipeline.A2C
collect:
  n_sample: 40           # steps between updates, over all agents (a minimum)
  discount_factor: 0.99  # gamma
  gae_lambda: 1.0        # 0: one-step advantages; 1: whole returns
  reward_scaling: false  # divide rewards by the running std of the discounted return
learn:
  batch_size: null       # steps a minibatch; null: one gradient step on the whole rollout
  optimizer: rmsprop     # adam or rmsprop
  learning_rate: 7e-4    # (s)
  value_weight: 0.5      # on the plain mean squared error
  entropy_weight: 0.0    # (s) on the entropy summed over the action's parts
  adv_norm: none         # standardise advantages: none, minibatch or rollout
  value_norm: false      # the critic predicts standardised returns
  grad_clip_value: 0.5   # largest gradient norm; null: no limit
