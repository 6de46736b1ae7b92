"""Demonstrations, in and out."""
