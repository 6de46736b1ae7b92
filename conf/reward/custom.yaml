# No terms yet: the start of every other option, and of your own.
_target_: rl_pipeline.WeightedReward
weights: {}  # term name: weight
terms: {}    # term name: your own class
clip_bounds: [-1.0, 1.0]  # of the term `clipped`; null leaves a side open
