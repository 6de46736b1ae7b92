# @package _global_
# The usual MLGame3D PPO script, without its faults. docs/recipes.md lists them.
defaults:
  - override /env: unity_race
  - override /algo: ppo
  - override /reward: race_classic
  - override /task: none
max_env_step: 1_000_000
eval:
  every_env_steps: 40_000  # it cannot see its speed, and its greedy driving comes and goes
env:
  features:
    _target_: rl_pipeline.ClassicRaceFeatures
  collector_env_num: 8
model:
  encoder_hidden_size_list: [128, 128]
  share_encoder: true
  actor_head_layer_num: 1
  actor_head_hidden_size: 128
  critic_head_layer_num: 1
  critic_head_hidden_size: 128
  sigma_type: conditioned
  bound_type: tanh
  log_std_bounds: [-2.0, 0.7]
algo:
  learn:
    epoch_per_collect: 6
    entropy_weight: {start: 0.022, decay: 0.97, end: 0.003}
