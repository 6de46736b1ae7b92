# @package _global_
# Selects tuned/cartpole/ALGO.yaml.
