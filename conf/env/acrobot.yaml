# @package _global_
defaults:
  - gym
  - _self_
  - override /task: acrobot
env:
  env_id: Acrobot-v1
  collector_env_num: 16
