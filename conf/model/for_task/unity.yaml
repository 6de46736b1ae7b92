# What model=mlp, and every model built on it, has under env=unity.
# A scene with no camera and no grid sensor still gets a plain MLP.
vis_encode_type: simple
# A std of a half. With one of 1, a third of the first actions would be clipped.
initial_log_std: -0.7
