# @package _global_
max_env_step: 200_000
algo:
  collect:
    buffer_init_steps: 10_000
  learn:
    steps_per_update: 1
