# @package _global_
# Selects tuned/halfcheetah/ALGO.yaml.
