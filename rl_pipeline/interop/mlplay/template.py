"""A trained racer for MLGame3D, exported by rl_pipeline. It needs only NumPy, version 1 or 2.

python -m mlgame3d -i ml_play.py GAME
"""

from __future__ import annotations

import base64
import builtins
import io
import json
import sys
from types import ModuleType
from typing import Any

import numpy as np

# The export fills these three in.
SETTINGS = ""  # JSON
SOURCES: dict[str, str] = {}  # the modules that turn the game's fields into features
WEIGHTS = ""  # an .npz file in base 64

ACTIVATIONS: dict[str, Any] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "silu": lambda x: x * _sigmoid(x),
}
_modules: dict[str, ModuleType] = {}


def _sigmoid(x: Any) -> Any:
    return (1 + np.tanh(x / 2)) / 2


def _module(name: str) -> Any:
    """One of SOURCES, under a private name, so that two exported players never share one."""
    if name not in _modules:
        module = _modules[name] = ModuleType(f"_carried_{id(_modules)}_{name}")
        sys.modules[module.__name__] = module
        parent, _, child = name.rpartition(".")
        vars(module).update(__builtins__=dict(vars(builtins), __import__=_import), _parent=parent)
        exec(compile(SOURCES.get(name, ""), name, "exec", dont_inherit=True), vars(module))
        if parent:
            setattr(_module(parent), child, module)
    return _modules[name]


def _import(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    if level:
        name = ".".join(filter(None, [scope["_parent"].rsplit(".", level - 1)[0], name]))
    if name not in SOURCES:
        return builtins.__import__(name, fromlist=names or ())
    module = _module(name)
    return module if names else _module(name.partition(".")[0])


def _read(value: Any, path: list[str]) -> Any:
    """A dotted field from nested dicts, through any lists and grids on the way."""
    if not path:
        return value
    if isinstance(value, dict):
        return _read(value[path[0]], path[1:])
    return [_read(item, path) for item in value]


class MLPlay:
    """The player class that MLGame3D looks for."""

    def __init__(
        self,
        observation_structure: Any = None,
        action_space_info: Any = None,
        *name_and_more: Any,
        **named: Any,
    ) -> None:
        if hasattr(observation_structure, "discrete_branches"):  # older versions pass only this
            observation_structure, action_space_info = None, observation_structure
        self._settings = settings = json.loads(SETTINGS)
        self._weights = dict(np.load(io.BytesIO(base64.b64decode(WEIGHTS))))
        self._structure = _module(settings["structure_module"])
        module, _, name = settings["features"].rpartition(".")
        self._features = getattr(_module(module), name)(**settings["feature_settings"])
        self._branches = len(getattr(action_space_info, "discrete_branches", (2, 2)))
        self._game_parameters = named.get("game_params") or {}
        self._names: list[str] | None = None  # of the fields to read
        if observation_structure:
            layout = self._structure.lay_out(observation_structure)[0]
            self._check_fields(lambda field: field in layout)
            self._check_shapes(layout)
        self.reset()

    def reset(self) -> None:
        blank = getattr(self._features, "blank_state", None)
        self._state = [] if blank is None else [blank[np.newaxis].copy()]
        self._frames: list[Any] = []
        self._memory = np.zeros(self._settings["memory_size"], np.float32)
        self._chunk: list[tuple[Any, Any]] = []  # the actions that are chosen and not yet played
        self._position = np.full((1, 3), np.nan)
        self._falls = 0
        self._was_away = False

    def update(self, observations: Any, done: bool = False, info: Any = None) -> tuple[Any, Any]:
        throttle = np.zeros(2, np.float32)
        buttons = np.zeros(self._branches, np.int32)
        if observations:
            fields = self._fields(observations)
            away = bool(fields["is_respawning"][0])
            self._falls += away and not self._was_away
            self._was_away = away
            if not away:
                fields["falls"] = np.full(1, self._falls, np.float32)
                throttle, pressed = self._act(fields)
                buttons[: len(pressed)] = pressed
        return throttle, buttons

    def _check_fields(self, is_sent: Any) -> None:
        needed = ["agent_position", "target_position", *self._settings["fields"]]
        derived = self._structure.derivable(is_sent, self._game_parameters) | {"falls"}
        missing = [field for field in needed if not is_sent(field) and field not in derived]
        if missing:
            raise ValueError(f"This game lacks fields that the policy needs: {', '.join(missing)}")
        self._names = [field for field in {*needed, *self._structure.HELPFUL} if is_sent(field)]

    def _check_shapes(self, layout: Any) -> None:
        for name, needed in self._settings["fields"].items():
            sent = list(layout[name].shape) if name in layout else needed
            # A list that takes "all that is left" shows as one item, and old targets have three.
            is_open = sent[:1] == [1] and sent[1:] == needed[1:]
            if sent != needed and not is_open and name != "target_position":
                raise ValueError(f"This game's {name} has shape {sent}; the policy needs {needed}")

    def _fields(self, observations: Any) -> Any:
        if self._names is None:  # no structure was given, so the first observation must serve
            self._check_fields(lambda field: field.partition(".")[0] in observations)
        raw = {
            name: np.array([_read(observations, name.split("."))], np.float32)
            for name in self._names or ()
        }
        fields = self._structure.bring_up_to_date(raw, self._position, self._game_parameters)
        self._position = raw["agent_position"]
        return fields

    def _act(self, fields: Any) -> Any:
        settings = self._settings
        frame = self._features({name: fields[name] for name in settings["fields"]}, *self._state)
        frame = np.asarray(frame, np.float32).ravel()
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * settings["frames"]
        holds_nothing = settings["items"] and fields["inventory_item_count"][0] < 1
        if not self._chunk or (holds_nothing and self._chunk[0][1].any()):
            outputs = self._network(np.concatenate(self._frames))
            horizon = settings["horizon"]
            means = outputs[: 2 * horizon].reshape(horizon, 2)
            throttles = np.tanh(means) if settings["is_squashed"] else np.clip(means, -1, 1)
            presses = np.zeros((horizon, 0), np.int32)
            if settings["items"]:
                presses = outputs[-4 * horizon :].reshape(horizon, 2, 2).argmax(axis=2)
                presses[0] *= not holds_nothing
            self._chunk = [(throttles[t].astype(np.float32), presses[t]) for t in range(horizon)]
        return self._chunk.pop(0)

    def _network(self, x: Any) -> Any:
        weights = self._weights
        limit = self._settings["limit"]
        if "mean" in weights:
            x = np.clip((x - weights["mean"]) / weights["std"], -limit, limit)
        x = self._dense("body", x)
        if len(self._memory):  # one step of the LSTM
            hidden, cell = np.split(self._memory, 2)
            gates = self._dense("gates", np.r_[x, hidden])
            input_gate, forget_gate, cell_gate, output_gate = np.split(gates, 4)
            cell = _sigmoid(forget_gate) * cell + _sigmoid(input_gate) * np.tanh(cell_gate)
            hidden = _sigmoid(output_gate) * np.tanh(cell)
            self._memory = np.r_[hidden, cell]
            x = hidden if self._settings["is_serial"] else np.r_[x, hidden]
        return self._dense("head", x)

    def _dense(self, stage: str, x: Any) -> Any:
        for index, is_activated in enumerate(self._settings["activated"][stage]):
            x = (
                self._weights[f"{stage}_weight_{index}"] @ x
                + self._weights[f"{stage}_bias_{index}"]
            )
            x = ACTIVATIONS[self._settings["activation"]](x) if is_activated else x
        return x
