# @package _global_
# The race on the bundled tracks and on random ones, for a racer that copes with more maps.
defaults:
  - override /env: unity_race
  - override /algo: ppo
  - override /reward: race
max_env_step: 3_000_000
env:
  # Entries take equal turns, so half of all races are on generated tracks.
  tracks: [island, generated, potholes, generated, s_bend, generated, twin_lakes, generated, v_bay, generated]
  evaluator_env_num: 250
  n_evaluator_episode: 1000
