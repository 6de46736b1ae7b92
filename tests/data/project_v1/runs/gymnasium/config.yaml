exp_name: pendulum_ppo
seed: 0
max_env_step: 256
device: auto
threads: 1
learner: auto
init_from: null
eval:
  every_env_steps: 128
  deterministic: true
  max_episode_steps: 10000
checkpoint:
  every_env_steps: null
  every_seconds: 300.0
  keep: 0
log:
  every_env_steps: 1
  curves: false
  film: false
  tensorboard: false
wandb:
  mode: auto
  project: null
  entity: null
  group: null
  tags: []
env:
  _target_: rl_pipeline.GymEnv
  collector_env_num: 2
  evaluator_env_num: 2
  n_evaluator_episode: 4
  stop_value: null
  features: null
  frame_stack: 1
  horizon_steps: 1
  env_id: Pendulum-v1
  kwargs: {}
  max_episode_steps: 20
  manager: base
  step_timeout: 300.0
algo:
  _target_: rl_pipeline.PPO
  collect:
    n_sample: 64
    discount_factor: 0.95
    gae_lambda: 0.95
    value_lambda: null
    reward_scaling: true
  learn:
    batch_size: 32
    optimizer: adam
    learning_rate:
      start: 0.02
      end: 0.0
      decay: null
      updates: null
    betas: null
    eps: 1.0e-05
    entropy_weight:
      start: 0.02
      end: 0.0
      decay: null
      updates: null
    grad_clip_value: 0.5
    value_weight: 0.5
    adv_norm: minibatch
    value_norm: true
    value_norm_type: popart
    ignore_done: false
    time_limit_is_done: false
    critic_learning_rate: null
    critic_epoch_per_collect: null
    critic_warmup_updates: 0
    epoch_per_collect: 10
    clip_ratio: 0.2
    value_clip: null
    recompute_adv: false
    target_kl: null
model:
  _target_: rl_pipeline.Policy
  action_kind: any
  obs_norm: true
  encoder: null
  encoder_hidden_size_list:
  - 8
  kernel_size: []
  stride: []
  activate_encoder_output: true
  share_encoder: false
  memory_size: 0
  sequence_length: 16
  activation: tanh
  critic_activation: null
  actor_head_layer_num: 0
  actor_head_hidden_size: 64
  critic_head_layer_num: 0
  critic_head_hidden_size: 64
  weight_init: orthogonal
  sigma_type: independent
  initial_log_std: 0.0
  log_std_bounds:
  - -5.0
  - 2.0
  bound_type: null
  randn_clip_value: 10.0
reward:
  _target_: rl_pipeline.WeightedReward
  weights:
    env: 1.0
    clipped: 0.0
  terms: {}
  clip_bounds:
  - -1.0
  - 1.0
