# @package _global_
# No game at all, for algo=bc. Shapes come from the demonstrations.
defaults:
  - custom
  - _self_
  - override /task: offline
env:
  _target_: rl_pipeline.OfflineEnv
  package_version: null  # of the com.unity.ml-agents that recorded .demo files, which do not say
