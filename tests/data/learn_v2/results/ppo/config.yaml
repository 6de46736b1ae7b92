exp_name: ppo
seed: 0
max_env_step: 192
device: auto
threads: 1
learner: auto
init_from: null
init_progress: false
eval:
  every_env_steps: 19
  deterministic: true
  max_episode_steps: 10000
checkpoint:
  every_env_steps: 500000
  every_seconds: 300.0
  keep: 1
log:
  every_env_steps: 64
  curves: false
  film: true
  tensorboard: false
  mlagents: true
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  tags: []
env:
  _target_: rl_pipeline.UnityEnv
  collector_env_num: 1
  evaluator_env_num: 0
  n_evaluator_episode: 20
  stop_value: null
  features: null
  frame_stack: 1
  horizon_steps: 1
  executable: /tmp/project/build/Game.x86_64
  args: []
  no_graphics: false
  no_graphics_monitor: false
  port: null
  base_port: null
  reconnect_timeout: 60.0
  start_timeout: 60.0
  step_timeout: 60.0
  max_restarts: 10
  restart_window: 3600.0
  max_lifetime_restarts: null
  num_areas: 1
  parameters:
    size:
      lessons:
      - name: Small
        value: 1.0
        until:
          score: null
          progress: 0.3
          episodes: 0
          smoothing: true
          reset: false
      - name: Large
        value: 2.0
        until: null
  engine:
    time_scale: 20.0
    width: 84
    height: 84
    quality_level: 5
    target_frame_rate: -1
    capture_frame_rate: 60
  behavior: Ball
  package_version: null
  others: {}
algo:
  _target_: rl_pipeline.PPO
  collect:
    n_sample: 64
    discount_factor: 0.99
    gae_lambda: 0.95
    value_lambda: null
    reward_scaling: false
  learn:
    batch_size: 32
    optimizer: adam
    learning_rate:
      start: 0.003
      end: 1.0e-10
      decay: null
      updates: null
    betas: null
    eps: 1.0e-05
    entropy_weight:
      start: 0.005
      end: 1.0e-05
      decay: null
      updates: null
    grad_clip_value: null
    value_weight: 0.5
    entropy_per_branch: true
    adv_norm: rollout
    value_norm: false
    value_norm_type: popart
    ignore_done: false
    time_limit_is_done: false
    critic_learning_rate: null
    critic_epoch_per_collect: null
    critic_warmup_updates: 0
    epoch_per_collect: 3
    clip_ratio:
      start: 0.2
      end: 0.1
      decay: null
      updates: null
    value_clip: null
    recompute_adv: false
    target_kl: null
model:
  _target_: rl_pipeline.Policy
  action_kind: any
  obs_norm: false
  obs_clip: 5.0
  encoder: null
  encoder_hidden_size_list:
  - 8
  - 8
  kernel_size: []
  stride: []
  vis_encode_type: fully_connected
  image_layout: auto
  activate_encoder_output: true
  share_encoder: false
  memory_size: 8
  memory_wiring: serial
  sequence_length: 4
  activation: silu
  critic_activation: null
  actor_head_layer_num: 0
  actor_head_hidden_size: 64
  critic_head_layer_num: 0
  critic_head_hidden_size: 64
  weight_init: orthogonal
  sigma_type: independent
  initial_log_std: -1.0986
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
