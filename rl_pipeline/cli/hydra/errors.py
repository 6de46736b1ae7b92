"""Hydra's errors, as mistakes that the user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from rl_pipeline.config.errors import UserError, missing_extra, suggest


@contextmanager
def plain_errors() -> Iterator[None]:
    """Hydra's and OmegaConf's complaints about a config are the user's to mend."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group == "hydra":  # whose own groups are one level down, as in hydra/launcher
            subgroup, _, option = option.partition("/")
            group = f"hydra/{subgroup}"
        if "submitit" in option and find_spec("submitit") is None:
            raise missing_extra("A cluster's launcher", "slurm") from None
        if not option:
            raise UserError(str(error)) from None
        advice = suggest(option, error.options or ())
        raise UserError(f"There is no {group}={option}. {advice}") from None
    except UserError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        causes = (error, error.__cause__)
        lines = [str(cause).split("\n    full_key")[0] for cause in causes if cause and str(cause)]
        raise UserError("\n".join(lines)) from None
