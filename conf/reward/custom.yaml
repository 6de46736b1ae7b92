# No terms yet: the start of every other option, and of your own.
_target_: rl_pipeline.WeightedReward
weights: {}  # term name: weight
terms: {}    # term name: your own class
