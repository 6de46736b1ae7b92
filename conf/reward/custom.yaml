# A reward with no terms. Every other reward option builds on this one, and so can yours.
_target_: rl_pipeline.WeightedReward
weights: {}  # the weight of each term, by name
terms: {}    # your own term classes, by name
clip_bounds: [-1.0, 1.0]  # the bounds of the term `clipped`; null leaves that side unbounded
# Learnt signals beside these terms: true, or any key of the reward option of the same name.
curiosity: null
rnd: null
gail: null
