# Behavioural cloning, which imitates demonstrations. A step is one observation-action pair shown
# to the network. Keys that have no comment here are explained in ppo.yaml.
_target_: rl_pipeline.BC
demos: ???     # an .npz file, a Unity .demo recording, or a folder of them
held_out: 0.1  # the fraction of pairs kept out of training, to measure loss/held_out
collect:
  n_sample: 2048  # the number of pairs shown between measurements of the held-out loss
learn:
  batch_size: 128
  optimizer: adam
  learning_rate: {start: 1e-3, end: 0}
  betas: null
  eps: 1e-5
  entropy_weight: 0.0
  grad_clip_value: 1.0
