# @package _global_
max_env_step: 20_000
