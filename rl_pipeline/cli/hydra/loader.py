"""Hydra's config loader, on our search path. Its public `compose` has one for the whole process."""

from collections.abc import Iterable
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.cli.hydra.sources import MountedSource, mount
from rl_pipeline.config.files import CONF_DIR, EXPERIMENTS_DIR
from rl_pipeline.config.literals import to_plain
from rl_pipeline.config.names import ESCAPED, unescape_keys
from rl_pipeline.config.schema import GROUPS

CONFIG_NAME = "config"


class Loader(ConfigLoaderImpl):
    """A config loader that finds the bundled files, and then those in `more_sources`.

    The names that overrides had to escape come out of it as themselves.
    """

    def __init__(self, more_sources: Iterable[str] = ()) -> None:
        Plugins.instance().register(MountedSource)
        search_path = create_config_search_path(mount(CONF_DIR))
        last = SearchPathQuery(provider="schema")  # Hydra needs this entry to stay last
        for source in (mount(EXPERIMENTS_DIR, "experiment"), *more_sources):
            search_path.prepend("rl_pipeline", source, anchor=last)
        super().__init__(search_path)

    def load_configuration(self, *arguments: Any, **named: Any) -> DictConfig:
        return _unescape_names(super().load_configuration(*arguments, **named))

    def load_sweep_config(self, *arguments: Any, **named: Any) -> DictConfig:
        """From Hydra 1.4, this does not go through `load_configuration`."""
        return _unescape_names(super().load_sweep_config(*arguments, **named))


def _unescape_names(composed: DictConfig) -> DictConfig:
    overrides: Any = OmegaConf.to_container(composed.hydra.overrides.task, resolve=False)
    if any(map(ESCAPED.search, overrides)):
        escaped: Any = OmegaConf.to_container(composed, resolve=False)
        for group in escaped.keys() & {*GROUPS, "policies"}:
            # Every key becomes text, since OmegaConf 2.4 refuses the keys 1 and "1" in one dict.
            composed[group] = to_plain(unescape_keys(escaped[group]))
    return composed
