# @package _global_
# Selects tuned/acrobot/ALGO.yaml.
