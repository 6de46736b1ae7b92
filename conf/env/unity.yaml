# @package _global_
# Any ML-Agents scene: env=unity env.executable=PATH
defaults:
  - custom
  - common/player
  - _self_
  - override /task: unity
env:
  _target_: rl_pipeline.UnityEnv
  collector_env_num: 1
  evaluator_env_num: 1
  executable: ???  # a build, or `editor`
  behavior: null   # the one to train: Name (all its teams) or Name?team=N; null: the only one
  others: {}       # behaviour: the saved run that drives it; any other is left idle
  package_version: null  # of com.unity.ml-agents, to decode and export by; null: as the game says
