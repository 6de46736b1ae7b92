# The env's reward, plus GAIL (Ho and Ermon, 2016): a reward for play that a discriminator takes for
# the recordings. To add it to another reward, write reward.gail.demos=PATH.
# Keys that have no comment here are explained in curiosity.yaml.
defaults: [env, _self_]
gail:
  # An .npz file, a Unity .demo recording, or a folder of them.
  demos: ???
  # Whether the discriminator sees the actions, and not only the observations.
  use_actions: true
  # Put a variational bottleneck before its last layer (Peng et al., 2019), which weakens it.
  use_vail: false
  # The gradient penalty. flat_logit keeps the discriminator from growing sure, when it would tell
  # the policy nothing. unit_slope, as in ML-Agents, draws its probability's slope towards 1.
  penalty: flat_logit
  penalty_weight: 0.1
  strength: 1.0
  balanced: true
  episodic: false
  discount_factor: 0.99
  learning_rate: 1e-3
  epoch_per_collect: 3
  batch_size: 256
  encoder_hidden_size_list: [64, 64]
  obs_scaling: std
  vis_encode_type: simple
