# @package _global_
# Any PettingZoo env, parallel or turn-based: env=pettingzoo env.env_id=ID
defaults:
  - custom
  - _self_
  - override /task: pettingzoo
env:
  _target_: rl_pipeline.PettingZooEnv
  collector_env_num: 32
  evaluator_env_num: 20
  n_evaluator_episode: 100
  # A registered name, such as classic/tictactoe_v3, or module:callable.
  env_id: ???
  # Keyword arguments for the env.
  kwargs: {}
  # How many items of a Sequence in the observation a policy can see.
  max_entities: 32
  # The agents' names, in one list for each team. With null, each behaviour is a team or, if there
  # is only one behaviour, each agent is.
  teams: null
  # The behaviour to train, which is an agent's name without its number. null trains them all.
  behavior: null
  # Saved runs that control other behaviours, as `name: RUN`. Any that is left plays at random.
  others: {}
