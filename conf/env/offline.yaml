# @package _global_
# No game at all, for algo=bc. Shapes come from the demonstrations.
defaults:
  - custom
  - _self_
  - override /task: offline
env:
  _target_: rl_pipeline.OfflineEnv
  # The version of com.unity.ml-agents that recorded the .demo files, which do not store it.
  package_version: null
