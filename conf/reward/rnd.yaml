# The env's reward, plus random network distillation (Burda et al., 2019): a reward for reaching
# observations that have seldom been seen. To add it to another reward, write reward.rnd=true.
# The keys are explained in curiosity.yaml.
defaults: [env, _self_]
rnd:
  strength: 0.5
  balanced: true
  episodic: false
  discount_factor: 0.99
  learning_rate: 1e-3
  epoch_per_collect: 4
  batch_size: 256
  encoder_hidden_size_list: [64, 64]
  obs_scaling: span
  vis_encode_type: simple
