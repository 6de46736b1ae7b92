# @package _global_
# Selects tuned/minigrid/ALGO.yaml.
