# @package _global_
# Selects tuned/lunarlander/ALGO.yaml.
