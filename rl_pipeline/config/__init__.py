"""The schema of the config and its checks. Nothing here imports torch."""
