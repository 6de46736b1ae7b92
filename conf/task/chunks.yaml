# @package _global_
# Selects tuned/chunks/ALGO.yaml.
