# @package _global_
# Three particles that must cover three landmarks between them, from the mpe2 package.
defaults:
  - pettingzoo
  - _self_
  - override /task: simple_spread
env:
  env_id: mpe/simple_spread_v4
  collector_env_num: 16
  evaluator_env_num: 10
  n_evaluator_episode: 150
