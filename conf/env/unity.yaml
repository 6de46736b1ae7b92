# @package _global_
# Any ML-Agents scene: env=unity env.executable=PATH
defaults:
  - custom
  - common/player
  - _self_
  - override /task: unity
env:
  _target_: rl_pipeline.UnityEnv
  collector_env_num: 1
  evaluator_env_num: 1
  # The path of a build, or `editor`.
  executable: ???
  # The behaviour to train: Name for all its teams, or Name?team=N for one. null trains every
  # behaviour, each with a policy of its own.
  behavior: null
  # Saved runs that control other behaviours, as `Name: RUN`. Any that is left gets zeros.
  others: {}
  # The version of com.unity.ml-agents, which decides how observations are decoded and models are
  # exported. null uses the version that the game reports.
  package_version: null
