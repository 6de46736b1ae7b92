"""The run folder: checkpoints, metrics, W&B, progress and pictures."""
