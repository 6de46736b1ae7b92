# @package _global_
defaults:
  - gym
  - _self_
  - override /task: hopper
env:
  env_id: Hopper-v5
