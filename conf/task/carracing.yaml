# @package _global_
# Selects tuned/carracing/ALGO.yaml.
