"""A racer as one self-contained ml_play.py for MLGame3D."""

import base64
import io
import json
import logging
import re
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.race_schema import RaceSettings
from rl_pipeline.config.targets import build
from rl_pipeline.envs.race import structure
from rl_pipeline.envs.race.rules import Race
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.interop.actor import gates_of, layers_of, require_same, statistics
from rl_pipeline.interop.mlplay.bundling import bundle
from rl_pipeline.training.trained import SavedRun

TEMPLATE = Path(__file__).with_name("template.py")
STRUCTURE_NAMES = {"lay_out", "bring_up_to_date", "derivable", "HELPFUL"}
CHECKED_STEPS = 150

logger = logging.getLogger(__name__)


def to_mlplay(saved: SavedRun) -> bytes:
    env = saved.config.env
    policy = saved.policy
    if not isinstance(env, RaceSettings):
        raise UserError("--to mlplay is for env=unity_race. For any other policy, use --to onnx.")
    if env.features is None:
        raise UserError("A racer that was trained with env.features=null cannot be exported.")
    model = policy.settings
    if model.encoder is not None or policy.pictures:
        raise UserError("An exported player has only NumPy: no model.encoder, and no convolutions.")

    gates = gates_of(policy)
    stages = {
        "body": layers_of(list(policy.actor_body)[1:]),
        "gates": [gates] if gates else [],
        "head": layers_of(policy.actor_head),
    }
    arrays: dict[str, Any] = {}
    for stage, layers in stages.items():
        for index, layer in enumerate(layers):
            arrays |= {f"{stage}_weight_{index}": layer.weight, f"{stage}_bias_{index}": layer.bias}
    for mean, std in statistics(policy).values():
        arrays |= {"mean": mean.ravel(), "std": std.ravel()}
    weights = io.BytesIO()
    np.savez_compressed(weights, **arrays)
    fields = [*build(env.features, "env.features").fields, *["inventory_item_count"] * env.items]
    if "route_distance" in fields:
        raise UserError("The features read route_distance, which only the simulator has.")
    settings: dict[str, Any] = {
        "structure_module": structure.__name__,
        "features": env.features.target,
        "feature_settings": env.features.arguments(),
        "fields": {name: saved.spec.observations[name].shape for name in fields},
        "frames": env.frame_stack,
        "limit": policy.inputs.limit("features"),
        "activated": {stage: [layer.is_activated for layer in stages[stage]] for stage in stages},
        "activation": model.activation,
        "memory_size": model.memory_size,
        "is_serial": policy.is_serial,
        "horizon": env.horizon_steps,
        "is_squashed": model.bound_type is not None,
        "items": env.items,
    }
    module, _, name = env.features.target.rpartition(".")
    sources = bundle({module: {name}, structure.__name__: STRUCTURE_NAMES})
    entries = [
        f"    {name!r}: {_literal(text.splitlines(True))}," for name, text in sources.items()
    ]
    settings_text = json.dumps(settings, indent=2, default=np.ndarray.tolist)
    filled = {
        "SETTINGS": _literal(settings_text.splitlines(True)),
        "SOURCES": "\n".join(["{", *entries, "}"]),
        "WEIGHTS": _literal(textwrap.wrap(base64.b64encode(weights.getvalue()).decode(), 88)),
    }
    source = re.sub(
        r"^(SETTINGS|SOURCES|WEIGHTS)([^=\n]*= )\S+",
        lambda match: match[1] + match[2] + filled[match[1]],
        TEMPLATE.read_text("utf-8"),
        flags=re.MULTILINE,
    )
    _check(source, saved, settings["fields"])
    if not env.in_unity or Path(str(env.executable)).stem == "rl-race-player":
        logger.warning(
            "This policy has only seen our simulator, whose physics and tracks are invented. To"
            " fine-tune it in the game, train with env.executable=PATH init_from=RUN."
        )
    return source.encode()


def _literal(lines: list[str]) -> str:
    """Python source for these pieces of text, joined."""
    return "\n".join(["(", *(f"        {line!r}" for line in lines or [""]), "    )"])


def _check(source: str, saved: SavedRun, shapes: dict[str, tuple[int, ...]]) -> None:
    """Drive a simulated race with the policy, and ask the exported file at every step."""
    items = bool(saved.spec.action.branches)
    settings = RaceSettings.model_validate({"players": 2, "items": items})
    race = Race(Simulator(1, settings), items, settings.players)
    controller = saved.new_controller()
    rng = np.random.default_rng(0)
    # A real game may have fields that the simulator lacks, or longer lists.
    unsimulated = {
        name: shape
        for name, shape in shapes.items()
        if getattr(race.spec.observations.get(name), "shape", None) != shape
    }
    namespace: dict[str, Any] = {"__name__": "ml_play"}
    try:
        exec(compile(source, "ml_play.py", "exec"), namespace)
        player = namespace["MLPlay"]()
    except (NameError, ImportError, AttributeError, OSError) as error:
        raise UserError(f"The features cannot be carried in one file: {error!r}") from error

    step = race.reset(seed=0)
    for _ in range(CHECKED_STEPS):
        agents = step.decisions.agents
        seen = dict(step.decisions.observations)
        if len(agents) < 2 or step.endings:
            break  # the exported player is not shown falls or finishes here
        for name, shape in unsimulated.items():
            seen[name] = rng.normal(size=(2, *shape)).astype(np.float32)
        controller.observe(replace(step, decisions=replace(step.decisions, observations=seen)))
        actions = controller.act(generator=None)
        throttle, buttons = player.update(_as_nested({name: seen[name][0] for name in seen}))
        require_same(throttle, actions.continuous[0])
        require_same(buttons[: 2 * items], actions.discrete[0])
        step = race.step(actions)


def _as_nested(fields: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, values in fields.items():
        *outer, last = name.split(".")
        inner = nested
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[last] = values
    return nested
