# Soft actor-critic, which learns from a replay buffer. docs/sac.md describes it. Keys that have no
# comment here are explained in ppo.yaml.
_target_: rl_pipeline.SAC
collect:
  # The steps that are played between two rounds of gradient steps, counted over all agents.
  n_sample: 64
  discount_factor: 0.99
  # The most steps that the replay buffer holds. The oldest make room for the newest.
  buffer_size: 1_000_000
  # The most memory that it takes. With large observations, this limit comes first.
  buffer_megabytes: 1024
  # The steps that it must hold before learning starts.
  buffer_init_steps: 1000
  # Write it to checkpoints/replay.pt with each checkpoint. Otherwise a resumed run fills a new one.
  save_replay_buffer: true
learn:
  # The env steps for each gradient step. Lower learns more from each step, and takes longer.
  steps_per_update: 2
  # The same for the networks of learnt reward signals. null uses steps_per_update.
  signal_steps_per_update: null
  # The steps that are drawn from the buffer for one gradient step.
  batch_size: 128
  optimizer: adam
  learning_rate: 1e-3
  betas: null
  eps: 1e-8
  grad_clip_value: null
  # How far the target critics move towards the critics after each gradient step.
  tau: 0.01
  # Normalise each of the critics' hidden layers, which keeps their values from running away.
  critic_layer_norm: true
  # Where the entropy weights start. There is one for the continuous actions, and one a branch.
  entropy_weight: 0.2
  # Adjust those weights, so that the policy's entropy stays at the two targets below.
  tune_entropy_weight: true
  # For each continuous action.
  target_entropy: -1.0
  # For each branch, as a share of the entropy of choosing evenly among what is allowed.
  target_branch_entropy: 0.5
