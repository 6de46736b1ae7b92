# A sweep that W&B's server steers:
#   wandb sweep examples/wandb_sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
project: rl_pipeline
method: bayes
metric: {name: eval/score_mean, goal: maximize}
parameters:
  algo.learn.learning_rate: {distribution: log_uniform_values, min: 0.0001, max: 0.01}
  algo.learn.batch_size: {values: [64, 256]}
# Not "${interpreter}", which on Windows starts the Python that .venv was made from.
command: [rl-pipeline, env=cartpole, "${args_no_hyphens}"]
