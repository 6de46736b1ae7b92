# What -m does: every combination of lists or, given a range or n_trials, a search.
_target_: hydra_plugins.rl_pipeline_sweeper.RLPipelineSweeper
params: null    # KEY: VALUES as on the command line, which wins
n_jobs: null    # jobs at once; null: as many as the cores allow
n_trials: null  # of a search; null: 30
seed: 0         # of the search's own choices
pruning: true   # end trials that are below the median of earlier ones
finalists: 3    # the best trials, which are run again...
final_seeds: 3  # ...on this many fresh seeds
