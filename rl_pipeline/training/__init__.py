"""The loop, the collector and evaluation. No Hydra, W&B or printing from here down."""
