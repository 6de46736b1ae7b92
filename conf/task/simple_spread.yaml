# @package _global_
# Selects tuned/simple_spread/ALGO.yaml.
