# @package _global_
# One racer for tracks that it has never seen, and for physics that differ from the simulator's.
defaults:
  - override /env: unity_race
  - override /algo: ppo
  - override /reward: race_route
max_env_step: 8_000_000
env:
  tracks: [generated]
  generated_tracks: 1000
  measure_route: true
  features:
    chart: true
  parameters:
    acceleration: {uniform: [6.5, 13.5]}
    drag: {uniform: [1.3, 2.7]}
    difficulty:
      lessons:
        - {value: {uniform: [0, 0.5]}, until: {score: 1.3, episodes: 500}}
        - {value: {uniform: [0, 1]}}
  collector_env_num: 128
  evaluator_env_num: 250
  n_evaluator_episode: 1000
eval:
  every_env_steps: 2_000_000
model:
  encoder_hidden_size_list: [128, 64]
  activation: relu
  initial_log_std: -0.5
algo:
  collect:
    n_sample: 16_384
    discount_factor: 0.97
    gae_lambda: 0.9
  learn:
    learning_rate: {start: 1.5e-3, end: 0}
    entropy_weight: 0.0  # a reward by route needs no help in finding a detour
