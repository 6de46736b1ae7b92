# @package _global_
# Selects tuned/pendulum/ALGO.yaml.
