# @package _global_
# DI-engine's enduro_onppo_config.py of May 2023, with its hidden defaults written out.
defaults:
  - override /env: atari
  - override /algo: ppo
  - override /task: none
max_env_step: 10_000_000
eval:
  every_env_steps: 13_312  # 1000 gradient steps, rounded up to whole collects
  deterministic: true
env:
  env_id: EnduroNoFrameskip-v4
  collector_env_num: 64
  stop_value: 1e10
model:
  obs_norm: false
  encoder_hidden_size_list: [32, 64, 64, 128]
  activate_encoder_output: false
  actor_head_layer_num: 1
  actor_head_hidden_size: 128
  critic_head_layer_num: 2
  critic_head_hidden_size: 128
  weight_init: di_engine_ppo
algo:
  collect:
    n_sample: 1024
  learn:
    batch_size: 128
    learning_rate: 1e-4
    eps: 1e-8
    value_weight: 0.5  # its 1.0, on half the squared error
    entropy_weight: 0.001
    clip_ratio: 0.1
    value_clip: 0.1
    adv_norm: none
    value_norm_type: std
    recompute_adv: true
    time_limit_is_done: true
