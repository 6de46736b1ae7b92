"""A run from start to end: building it from a config, its folder and checkpoints, and its use."""
