# @package _global_
# Selects tuned/race/ALGO.yaml.
