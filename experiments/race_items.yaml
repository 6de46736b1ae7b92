# @package _global_
# The race with boxes, health and five items: a hybrid policy, masked when it holds nothing.
defaults:
  - override /env: unity_race
  - override /algo: ppo
  - override /reward: race_items
max_env_step: 3_000_000
eval:
  every_env_steps: 1_000_000
env:
  items: true
  features:
    chart: true
    items: true
  tracks: [generated]  # which have three times the boxes of the bundled ones
  generated_tracks: 500
  measure_route: true
  parameters:
    difficulty: {uniform: [0, 0.3]}
  evaluator_env_num: 250
  n_evaluator_episode: 1000
model:
  initial_log_std: -0.5
algo:
  collect:
    discount_factor: 0.97
    gae_lambda: 0.9
  learn:
    entropy_weight: 0.0  # a reward by route needs no help in finding a detour
