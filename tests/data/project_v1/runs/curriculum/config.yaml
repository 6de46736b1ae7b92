exp_name: unity_race_ppo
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
  _target_: rl_pipeline.RaceEnv
  collector_env_num: 2
  evaluator_env_num: 1
  n_evaluator_episode: 4
  stop_value: null
  features:
    _target_: rl_pipeline.RaceFeatures
  frame_stack: 1
  horizon_steps: 1
  executable: null
  args: []
  no_graphics: true
  port: null
  start_timeout: 120.0
  step_timeout: 60.0
  max_restarts: 10
  num_areas: 1
  parameters:
    drag:
      lessons:
      - name: null
        value: 1.0
        until:
          score: null
          progress: 0.2
          episodes: 0
          smoothing: false
          reset: false
      - name: null
        value:
          uniform:
          - 1.0
          - 2.0
          gaussian: null
          ranges: null
        until:
          score: null
          progress: 0.6
          episodes: 0
          smoothing: false
          reset: true
      - name: null
        value: 3.0
        until: null
  engine:
    time_scale: 20.0
    width: 84
    height: 84
    quality_level: 5
    target_frame_rate: -1
    capture_frame_rate: 60
  game_parameters: {}
  tracks:
  - /project/tracks/lane.txt
  - island
  generated_tracks: 200
  measure_route: false
  items: false
  item_rules:
    odds:
      heal: 1.0
      speed: 3.0
      bomb: 1.0
      shuriken: 1.0
      shield: 1.0
    box_seconds: 0.5
    heal: 50.0
    speed_factor: 2.0
    speed_seconds: 4.0
    shield_seconds: 5.0
    bomb_damage: 40.0
    shuriken_damage: 25.0
    mud_damage: 20.0
    weakest: 0.6
  players: 2
  physics:
    tick: 0.02
    ticks_per_decision: 5
    acceleration: 10.0
    drag: 2.0
    mud_acceleration: 6.0
    mud_drag: 4.0
    racer_radius: 0.3
    checkpoint_radius: 1.0
    start_jitter: 0.3
    respawn_seconds: 2.0
    time_limit: 3.0
    finish_grace: 10.0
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
    epoch_per_collect: 2
    clip_ratio: 0.2
    value_clip: null
    recompute_adv: false
    target_kl: null
model:
  _target_: rl_pipeline.Policy
  action_kind: any
  obs_norm: false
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
    progress: 0.3
    route: 0.0
    checkpoint: 1.5
    completion: 2.0
    fall: -1.0
    time: -0.2
    health: 0.0
    item_pickup: 0.0
    item_use: 0.0
  terms: {}
  clip_bounds:
  - -1.0
  - 1.0
