# @package _global_
# Selects tuned/connect_four/ALGO.yaml.
