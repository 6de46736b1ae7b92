# What model=mlp, and every model built on it, has under env=unity.
# A scene with no camera and no grid sensor still gets a plain MLP.
vis_encode_type: simple
