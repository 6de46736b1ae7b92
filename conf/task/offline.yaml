# @package _global_
# Selects tuned/offline/ALGO.yaml.
