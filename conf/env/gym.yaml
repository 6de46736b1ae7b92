# @package _global_
# Any Gymnasium env: env=gym env.env_id=ID
defaults: [custom, _self_]
env:
  _target_: rl_pipeline.GymEnv
  env_id: ???              # a registered id, or module:ID to import the module first
  kwargs: {}               # keyword arguments for gymnasium.make
  max_episode_steps: null  # truncate episodes at this length; null keeps the env's own limit
  max_entities: 32         # how many items of a Sequence in the observation the policy can see
  manager: base            # base (in this process) or subprocess (faster for slow envs)
  step_timeout: 300        # seconds after which a subprocess counts as hung
