# @package _global_
# Any Gymnasium env: env=gym env.env_id=ID
defaults: [custom, _self_]
env:
  _target_: rl_pipeline.GymEnv
  env_id: ???              # a registered id, or module:ID to import the module first
  kwargs: {}               # keyword arguments for gymnasium.make
  max_episode_steps: null  # cut episodes off here; null: the env's own limit
  manager: base            # base (in this process) or subprocess (worth it for slow envs)
  step_timeout: 300        # seconds after which a subprocess counts as hung
