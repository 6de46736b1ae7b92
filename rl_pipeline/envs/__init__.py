"""Environments: one contract, its wrappers, and the envs that meet it."""
