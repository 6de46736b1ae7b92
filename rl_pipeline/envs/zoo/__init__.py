"""PettingZoo's envs, parallel and turn-based. Only `making.py` imports that package."""
