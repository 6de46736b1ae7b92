# @package _global_
# The race with items, in which one racer learns to beat three of its past selves.
defaults:
  - race_items
  - _self_
  - override /reward: race_place
max_env_step: 2_000_000
self_play:
  save_steps: 100_000
  swap_steps: 60_000
eval:
  every_env_steps: 500_000
  past_selves: 2
env:
  measure_place: true
  collector_env_num: 256
  evaluator_env_num: 100
  n_evaluator_episode: 100
