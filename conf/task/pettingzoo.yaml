# @package _global_
# Selects tuned/pettingzoo/ALGO.yaml.
