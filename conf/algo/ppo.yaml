# Proximal Policy Optimisation. A setting marked (s) takes a number or a schedule:
#   {start: 3e-4, end: 0}                   linear over max_env_step
#   {start: 3e-4, end: 0, updates: 500}     linear over that many updates
#   {start: 0.02, decay: 0.97, end: 0.003}  times decay after each update, down to end
_target_: rl_pipeline.PPO
collect:
  n_sample: 2048         # steps between updates, over all agents (a minimum)
  discount_factor: 0.99  # gamma
  gae_lambda: 0.95       # 0: one-step advantages; 1: whole returns
  value_lambda: null     # the same for the critic's targets; null: as gae_lambda
  reward_scaling: false  # divide rewards by the running std of the discounted return
learn:
  epoch_per_collect: 10  # passes over each rollout
  batch_size: 64         # steps a minibatch, with leftovers spread over them; null: all
  optimizer: adam        # adam or rmsprop
  learning_rate: 3e-4    # (s)
  betas: null            # [momentum, decay of squares]; null: Adam [0.9, 0.999], RMSprop [0, 0.99]
  eps: 1e-5              # the optimiser's; PyTorch's 1e-8 makes noisy early steps too large
  value_weight: 0.5      # on the plain mean squared error
  entropy_weight: 0.0    # (s) on the entropy summed over the action's parts
  entropy_per_branch: false  # multiply it by the number of branches, all continuous actions being one
  clip_ratio: 0.2        # (s) how far the probability ratio may leave 1
  value_clip: null       # how far a value may move in one update, in the critic's units; null: freely
  adv_norm: minibatch    # standardise advantages: none, minibatch or rollout
  value_norm: true       # the critic predicts returns in running units...
  value_norm_type: popart  # ...popart: standardised, values kept; std: only divided, as in DI-engine
  recompute_adv: false   # work advantages out again before every epoch
  grad_clip_value: 0.5   # largest gradient norm; null: no limit
  target_kl: null        # end the update once a minibatch's KL passes 1.5 times this; null: never
  ignore_done: false         # bootstrap through every ending, true ones too
  time_limit_is_done: false  # take a time limit for a true ending, as DI-engine does
  critic_learning_rate: null      # (s) gives the critic an optimiser of its own; null: one for both
  critic_epoch_per_collect: null  # its passes when it learns alone; null: as many as the actor's
  critic_warmup_updates: 0        # at first, train only the critic for this many updates
