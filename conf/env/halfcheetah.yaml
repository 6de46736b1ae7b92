# @package _global_
defaults:
  - gym
  - _self_
  - override /task: halfcheetah
env:
  env_id: HalfCheetah-v5
