"""What differs between Hydra 1.3 with OmegaConf 2.3, and Hydra 1.4 with OmegaConf 2.4."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import hydra
import omegaconf
from hydra.version import VersionBase, setbase
from omegaconf import OmegaConf


@contextmanager
def current_hydra_behavior() -> Iterator[None]:
    """Hydra 1.3 acts as 1.1 unless it is told otherwise. Hydra 1.4 warns if it is told anything.

    The setting is the whole process's, so a program that calls us gets its own back.
    """
    callers = VersionBase.instance().version_base
    if hydra.__version__.startswith("1.3."):
        setbase("1.3")
    try:
        yield
    finally:
        VersionBase.instance().version_base = callers


def register_resolver(name: str, resolver: Callable[..., Any], use_cache: bool = False) -> None:
    """Each release of OmegaConf deprecates the method that the other one wants."""
    register: Any = OmegaConf.register_resolver
    if omegaconf.__version__.startswith("2.3."):
        register = OmegaConf.register_new_resolver
    register(name, resolver, use_cache=use_cache, replace=True)
