# The keys of `self_play`. Setting any of them turns it on, as does self_play=true.
# Steps are those of the learning team, except in swap_steps.

# The steps between the snapshots that join the pool of past selves.
save_steps: 20_000
# How many snapshots the pool keeps. The oldest makes way.
window: 10
# The steps that this policy's snapshots play before another is drawn for the games that follow.
swap_steps: 2000
# The steps for which a team learns, before the next team does. null means 5 x save_steps, as in
# ML-Agents, where a change costs a reset. Here it is free, so one rollout can have both sides.
team_change: 2000
# The chance that a draw gives the latest policy, and not one from the pool.
play_against_latest_model_ratio: 0.5
# How one is drawn from the pool: `prioritised` favours those that the learner does not yet beat,
# and `uniform` favours none, as in ML-Agents.
sampling: prioritised
# The Elo rating that the policy starts with.
initial_elo: 1200
