"""Hydra's flags that print something and train nothing."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rl_pipeline.cli.hydra.compatibility import current_hydra_behavior
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.loader import CONFIG_NAME
from rl_pipeline.cli.hydra.resolving import current_job
from rl_pipeline.cli.hydra.single_run import SingleRun


def show_config(composer: Composer, part: str, package: str | None, resolve: bool) -> None:
    SingleRun(composer)  # which refuses what a run would
    with _calling_hydra():
        composer.hydra.show_cfg(CONFIG_NAME, composer.overrides, part, package, resolve)


def show_info(composer: Composer, topic: str) -> None:
    with _calling_hydra():
        composer.hydra.show_info(topic, CONFIG_NAME, composer.overrides)


def show_hydra_help(composer: Composer, parser: ArgumentParser) -> None:
    with _calling_hydra():
        composer.hydra.hydra_help(CONFIG_NAME, parser, Namespace(overrides=composer.overrides))


def complete_in_shell(composer: Composer, words: Sequence[str]) -> None:
    """The words are a request such as install=bash, and not settings."""
    with _calling_hydra():
        composer.hydra.shell_completion(CONFIG_NAME, list(words))


@contextmanager
def _calling_hydra() -> Iterator[None]:
    """Hydra makes what it shows the current job, and would leave it so."""
    with plain_errors(), current_hydra_behavior(), current_job(None):
        yield
