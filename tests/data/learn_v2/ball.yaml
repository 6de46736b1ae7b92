behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {buffer_size: 64, batch_size: 32, learning_rate: 0.003}
    network_settings:
      hidden_units: 8
      vis_encode_type: fully_connected
      memory: {memory_size: 8, sequence_length: 4}
    max_steps: 192
    summary_freq: 64
    keep_checkpoints: 1
environment_parameters:
  size:
    curriculum:
      - name: Small
        value: 1
        completion_criteria: {behavior: Ball, measure: progress, threshold: 0.3}
      - {name: Large, value: 2}
