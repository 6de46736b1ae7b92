# Proximal Policy Optimisation. Some keys take a schedule instead of a number:
#   {start: 3e-4, end: 0}                   changes linearly over max_env_step steps
#   {start: 3e-4, end: 0, updates: 500}     changes linearly over that many updates
#   {start: 0.02, decay: 0.97, end: 0.003}  is multiplied by decay after each update, down to end
_target_: rl_pipeline.PPO
collect:
  # The rollout size: the minimum number of steps between updates, counted over all agents. A
  # number or a schedule.
  n_sample: 2048
  # While that schedule is below its largest value, a rollout goes on for at least this many steps of
  # the game, up to that largest value. A scene with many agents would otherwise have only a step
  # or two of each.
  min_horizon: 16
  # The discount, gamma.
  discount_factor: 0.99
  # Lambda for generalised advantage estimation. 0 gives one-step advantages, 1 whole returns.
  gae_lambda: 0.95
  # Lambda for the critic's targets. null uses gae_lambda.
  value_lambda: null
  # Divide rewards by the running standard deviation of the discounted return.
  reward_scaling: false
learn:
  # The number of epochs (passes) over each rollout. A number or a schedule.
  epoch_per_collect: 10
  # How many earlier rollouts each epoch also covers, corrected for how the policy has changed.
  reused_rollouts: 0
  # Reuse fewer rollouts, and then make fewer epochs (down to 3), if the network is so large that
  # they would take more than this many million operations for each step. null sets no limit.
  max_megaflops: null
  # The steps in a minibatch, as a number or a schedule. Leftovers are spread over the minibatches.
  # null uses the whole rollout.
  batch_size: 64
  # adam or rmsprop.
  optimizer: adam
  # A number or a schedule.
  learning_rate: 3e-4
  # The optimiser's [momentum, decay of the squared gradients]. null means [0.9, 0.999] for Adam,
  # and [0, 0.99] for RMSprop.
  betas: null
  # The optimiser's epsilon. PyTorch's default of 1e-8 makes the noisy early steps too large.
  eps: 1e-5
  # The weight of the value loss, which is the plain mean squared error.
  value_weight: 0.5
  # The weight of the entropy bonus, summed over the action's parts. A number or a schedule.
  entropy_weight: 0.0
  # Read entropy_weight as ML-Agents' beta. With C continuous actions and B branches, each branch's
  # entropy then weighs beta x (C + B), and each continuous action's beta x (C + B) / C.
  entropy_per_branch: false
  # How far the probability ratio may move from 1 before it is clipped. A number or a schedule.
  clip_ratio: 0.2
  # How far a predicted value may move in one update, in the critic's units. null sets no limit.
  value_clip: null
  # Standardise advantages over each `minibatch`, over the `rollout`, or not at all (`none`). `peak` is
  # like `rollout`, but divides by the largest recent standard deviation, less 2% for each update.
  adv_norm: minibatch
  # Have the critic predict returns that are normalised by running statistics.
  value_norm: true
  # popart standardises returns, and preserves the critic's predictions as the statistics move. std
  # only divides by the standard deviation, as DI-engine does.
  value_norm_type: popart
  # If no step in an update is a true ending, shift all values so that the mean TD error is 0.
  centre_values: false
  # Recompute the advantages before every epoch.
  recompute_adv: false
  # The gradient's norm is clipped to this. null turns clipping off.
  grad_clip_value: 0.5
  # End the update once a minibatch's KL divergence exceeds 1.5 times this. null never ends it
  # early.
  target_kl: null
  # Bootstrap from the critic at the end of every episode, even one that has terminated.
  ignore_done: false
  # Treat a time limit as a termination, with no bootstrapping, as DI-engine does.
  time_limit_is_done: false
  # A number or a schedule, which gives the critic its own optimiser. null uses one optimiser for
  # the actor and the critic.
  critic_learning_rate: null
  # The critic's epochs when it is trained separately. null uses epoch_per_collect.
  critic_epoch_per_collect: null
  # Train only the critic for this many updates at the start.
  critic_warmup_updates: 0
