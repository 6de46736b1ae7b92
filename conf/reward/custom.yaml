# A reward with no terms. Every other reward option builds on this one, and so can yours.
_target_: rl_pipeline.WeightedReward
# The weight of each term, by name: a number or a schedule. Any env has the terms env, clipped, step,
# action_size and action_change, and info.KEY is that key of a Gymnasium or PettingZoo env's info.
weights: {}
# More terms, by name. Each is a class of your own, or a section with these keys:
#   field: observation  # a part of the observation, a Unity sensor, info.KEY or action.continuous
#   index: null         # which of its entries, as a number or a list; null: all
#   minus: null         # a number, a list or another field, to subtract from them
#   measure: sum        # how they become one number: sum, abs, square or norm
#   kind: value         # reward that number's value, its change, or its change as a potential
terms: {}
clip_bounds: [-1.0, 1.0]  # the bounds of the term `clipped`; null leaves that side unbounded
# Learnt signals beside these terms: true, or any key of the reward option of the same name.
curiosity: null
rnd: null
gail: null
