# @package _global_
# Selects tuned/atari/ALGO.yaml.
