# @package _global_
# Any Gymnasium env: env=gym env.env_id=ID
defaults: [custom, _self_]
env:
  _target_: rl_pipeline.GymEnv
  # A registered id, module:ID to import the module first, or module:name of a class or a factory.
  env_id: ???
  # Keyword arguments for the env.
  kwargs: {}
  # Wrappers, innermost first. Each is module.Class, or a section with _target_ and its arguments.
  wrappers: []
  # Truncate episodes at this length. null keeps the env's own limit.
  max_episode_steps: null
  # How many items of a Sequence in the observation the policy can see.
  max_entities: 32
  # Keys of `info` to log for each episode: KEY for its last value, or KEY.sum, .mean, .max or .min.
  log_info: []
  # What ranks policies and runs: success_rate, length, reward (after the wrappers), or info.KEY
  # with any of the endings above. A leading - means that less is better. null: the env's own return.
  score: null
  # base (in this process), subprocess (faster for slow envs), vector (the env's own vector entry
  # point) or envpool.
  manager: base
  # The seconds after which a subprocess counts as hung.
  step_timeout: 300
