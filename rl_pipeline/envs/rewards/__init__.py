"""Named reward terms and their weighted sum."""
