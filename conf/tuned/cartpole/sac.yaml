# @package _global_
max_env_step: 30_000
algo:
  learn:
    steps_per_update: 4
    tau: 0.05
    target_branch_entropy: 0.7
