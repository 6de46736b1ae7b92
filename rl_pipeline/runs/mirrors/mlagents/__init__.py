"""What mlagents-learn would print and leave in its folder: `log.mlagents`."""
