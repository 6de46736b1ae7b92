# @package _global_
# PettingZoo's Connect Four, learnt by self-play.
defaults:
  - pettingzoo
  - _self_
  - override /task: connect_four
env:
  env_id: classic/connect_four_v3
  collector_env_num: 128
self_play:
  # In this game, the latest policy is the strongest teacher.
  play_against_latest_model_ratio: 0.9
