"""From what Hydra composed to a validated config, with its interpolations resolved."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.cli.hydra.compatibility import register_resolver
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.config.reward_schema import RewardSettings
from rl_pipeline.config.schema import GROUPS, Config
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.rewards.weighted import check_term_names


def chosen_options(hydra: Any) -> dict[str, str]:
    choices = hydra.runtime.choices
    return {group: choices[group] for group in (*GROUPS, "experiment") if choices.get(group)}


def without_hydra(composed: DictConfig) -> DictConfig:
    """A copy of the keys that are the run's own."""
    return OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])


def resolved(section: DictConfig) -> Any:
    """As plain dicts and lists."""
    with plain_errors():
        return OmegaConf.to_container(section, resolve=True)


def to_config(composed: DictConfig, options: Mapping[str, str]) -> Config:
    values = resolved(without_hydra(composed))
    if values.get("exp_name") is None:
        values["exp_name"] = _default_name(options)
    config = validate(values)
    for each in (config, *map(config.of_policy, config.policies)):
        if isinstance(each.reward, RewardSettings):
            check_term_names(each.reward)
    return config


@contextmanager
def current_job(composed: DictConfig | None) -> Iterator[None]:
    """Make this the job that ${hydra:...} and `HydraConfig.get()` describe, for a while."""
    holder = HydraConfig.instance()
    previous = holder.cfg
    if composed is None:
        holder.cfg = None
    else:
        holder.set_config(composed)
    try:
        yield
    finally:
        holder.cfg = previous


def register_resolvers() -> None:
    """Hydra's own, and those that the files in conf/ use."""
    setup_globals()
    register_resolver("rl_pipeline.name", _name_for_folder)
    register_resolver("rl_pipeline.token", lambda: secrets.token_hex(3), use_cache=True)
    register_resolver("rl_pipeline.if_self_play", _if_self_play)


def _default_name(options: Mapping[str, str]) -> str:
    parts = [options[group] for group in ("env", "algo") if group in options]
    return options.get("experiment") or "_".join(parts) or "run"


def _if_self_play(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    return otherwise if _root_.get("self_play") in (None, False) else then


def _name_for_folder(*, _root_: DictConfig) -> str:
    name = _root_.get("exp_name") or _default_name(chosen_options(_root_.hydra))
    return re.sub(r"[^\w-]+", "_", str(name))[:40]
