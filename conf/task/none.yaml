# @package _global_
# Selects no tuned settings, so the algorithm's own defaults apply.
