# @package _global_
# No tuned settings: the algorithm's own defaults stand.
