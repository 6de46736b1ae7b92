# One Slurm job for each run. Set partition, account and the like as hydra.launcher.KEY=VALUE.
defaults:
  - submitit_slurm
name: rl_pipeline
cpus_per_task: 2
mem_gb: 4
timeout_min: 240
signal_delay_s: 120   # the warning before a timeout, in which a job saves
max_num_timeout: 100  # how often a job that timed out is requeued
stderr_to_stdout: true
