"""Saying why an agent is not learning: evidence from training, and rules that read it."""
