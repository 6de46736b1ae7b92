# @package _global_
# PettingZoo's Connect Four, learnt by self-play.
defaults:
  - pettingzoo
  - _self_
  - override /task: connect_four
env:
  env_id: classic/connect_four_v3
self_play: true
