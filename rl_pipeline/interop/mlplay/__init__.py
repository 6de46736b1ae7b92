"""Exporting a racer as one Python file for MLGame3D."""
