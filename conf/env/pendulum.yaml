# @package _global_
defaults:
  - gym
  - _self_
  - override /task: pendulum
env:
  env_id: Pendulum-v1
  # The random start alone changes an episode's score by hundreds, so average many episodes.
  evaluator_env_num: 50
  n_evaluator_episode: 100
