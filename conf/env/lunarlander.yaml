# @package _global_
defaults:
  - gym
  - _self_
  - override /task: lunarlander
env:
  env_id: LunarLander-v3
  collector_env_num: 16
