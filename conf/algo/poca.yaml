# MA-POCA: PPO for agents that work in groups, with a central critic that sees the whole group.
# It has all of PPO's keys. The critic is shaped like the model's own, and has its own optimiser.
defaults: [ppo, _self_]
_target_: rl_pipeline.POCA
learn:
  # The weight of the baseline's loss, beside value_weight.
  baseline_weight: 0.25
