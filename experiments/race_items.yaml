# @package _global_
# The race with boxes, health and five items: a hybrid policy, masked when it holds nothing.
defaults:
  - override /env: unity_race
  - override /algo: ppo
  - override /reward: race_items
max_env_step: 4_000_000
env:
  items: true
  features:
    items: true
  tracks: [island, generated, potholes, generated, s_bend, generated, twin_lakes, generated, v_bay, generated]
  parameters:
    difficulty: 0.0
  evaluator_env_num: 250
  n_evaluator_episode: 1000
algo:
  collect:
    discount_factor: 0.98
