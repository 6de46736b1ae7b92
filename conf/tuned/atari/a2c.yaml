# @package _global_
max_env_step: 10_000_000
eval:
  deterministic: false       # a greedy player can wait for ever for a ball that it has not served
  max_episode_steps: 27_000  # the emulator's own limit of 108,000 frames
algo:
  learn:
    value_weight: 0.25
    entropy_weight: 0.01
