# @package _global_
defaults:
  - gym
  - _self_
  - override /task: cartpole
env:
  env_id: CartPole-v1
