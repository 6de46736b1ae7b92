"""Composing configs and planning sweeps. No other folder imports Hydra."""
