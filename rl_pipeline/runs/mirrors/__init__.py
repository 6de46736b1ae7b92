"""Copies of a run's metrics in other tools. The run folder remains the record."""
