# @package _global_
max_env_step: 200_000
