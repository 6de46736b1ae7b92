# @package _global_
# An Atari game: env=atari env.env_id=ID. A step is four frames, seen as one grey 84 x 84 image.
defaults:
  - custom
  - _self_
  - override /model: cnn
  - override /reward: clipped
  - override /task: atari
eval:
  deterministic: false       # a greedy policy can wait for ever for a ball that it has not served
  max_episode_steps: 27_000  # the emulator's own limit of 108,000 frames
env:
  _target_: rl_pipeline.AtariEnv
  env_id: ???          # GameNoFrameskip-v4, or ALE/Game-v5, which has sticky actions
  episodic_life: true  # a lost life ends a training episode; the score is still the whole game's
  noop_max: 30         # a game starts with up to this many no-op frames
  fire_reset: true     # press FIRE at the start of games that wait for it
  frame_stack: 4
  evaluator_env_num: 8
  n_evaluator_episode: 8
