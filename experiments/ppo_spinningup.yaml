# @package _global_
# PPO as in OpenAI's Spinning Up: an actor and a critic that learn apart, on the whole rollout.
defaults:
  - override /env: cartpole
  - override /algo: ppo
  - override /model: categorical
  - override /task: none
max_env_step: 100_000
model:
  obs_norm: false
  encoder_hidden_size_list: [64, 64, 64]
  activation: relu
  critic_activation: tanh
  weight_init: torch
algo:
  collect:
    n_sample: 4000
    gae_lambda: 0.97
    value_lambda: 1.0
  learn:
    batch_size: null
    epoch_per_collect: 80
    target_kl: 0.01
    critic_learning_rate: 1e-3
    critic_epoch_per_collect: 80
    eps: 1e-8
    adv_norm: rollout
    value_norm: false
    grad_clip_value: null
