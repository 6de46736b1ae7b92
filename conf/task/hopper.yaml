# @package _global_
# Selects tuned/hopper/ALGO.yaml.
