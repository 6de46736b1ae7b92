# @package _global_
# A Gaussian policy over chunks of actions, cloned and then fine-tuned, as in DPPO:
#   experiment=gaussian_chunks algo=bc algo.demos=FILE.npz
#   experiment=gaussian_chunks init_from=CLONE
defaults:
  - override /env: unity_race
  - override /task: chunks  # which holds the settings of the two stages
env:
  horizon_steps: 4
model:
  encoder_hidden_size_list: [128, 128]
  initial_log_std: -1.0
  log_std_bounds: [-2.3, 0.0]
