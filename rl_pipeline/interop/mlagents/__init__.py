"""Reading ML-Agents' trainer configs."""
