"""Composing configs and planning sweeps.

No other folder imports Hydra, and none is handed an object of Hydra's or OmegaConf's.
"""
