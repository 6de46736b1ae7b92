# @package _global_
# Selects tuned/unity/ALGO.yaml.
background: true
