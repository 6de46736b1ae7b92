"""Config-driven on-policy reinforcement learning. `__init__.pyi` lists the public API."""

import lazy_loader

__version__ = "0.1.0"

# Names are imported on first use, so that --help, config checks and env workers do not load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
