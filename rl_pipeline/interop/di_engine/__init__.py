"""Reading DI-engine's configs."""
