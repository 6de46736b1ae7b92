# This run's settings in the format of mlagents-learn, written by rl_pipeline.
# config.yaml is the full record: it also has the settings that this format lacks.
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      num_epoch: 3
      learning_rate: 0.003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      learning_rate_schedule: linear
      shared_critic: false
      beta_schedule: linear
      epsilon_schedule: linear
    network_settings:
      hidden_units: 8
      num_layers: 2
      normalize: false
      deterministic: false
      goal_conditioning_type: hyper
      vis_encode_type: fully_connected
      memory:
        sequence_length: 4
        memory_size: 8
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 192
    time_horizon: 64
    summary_freq: 64
    checkpoint_interval: 500000
    keep_checkpoints: 1
    even_checkpoints: false
default_settings: null
env_settings:
  env_path: /tmp/project/build/Game.x86_64
  env_args: []
  num_envs: 1
  num_areas: 1
  timeout_wait: 60.0
  seed: 0
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters:
  size:
    curriculum:
    - name: Small
      value: 1.0
      completion_criteria:
        behavior: Ball
        measure: progress
        threshold: 0.3
        min_lesson_length: 0
        signal_smoothing: true
        require_reset: false
    - name: Large
      value: 2.0
      completion_criteria: null
checkpoint_settings:
  run_id: ppo
  results_dir: results
  initialize_from: null
  inference: false
  train_model: false
torch_settings:
  device: null
debug: false
