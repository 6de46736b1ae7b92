"""The .demo files that Unity's Demonstration Recorder writes.

A record holds an observation and the action taken *before* it, so the answer to one observation is
in the next record. ML-Agents' own loader pairs the two of one record, and is a step off.
"""

import io
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import read_bytes
from rl_pipeline.config.limits import require_memory
from rl_pipeline.data.demos.recording import Recording
from rl_pipeline.envs.contract import ActionSpec, EnvSpec
from rl_pipeline.envs.unity.decoding import (
    Dialect,
    decode_action_spec,
    decode_masks,
    decode_observations,
    require_modest_spec,
    sensors_of,
)
from rl_pipeline.envs.unity.package import message_type

BRAIN_OFFSET = 33  # the header is padded, so that it can be rewritten when the file is closed
NEWEST_VERSION = 1

logger = logging.getLogger(__name__)


def read_demo(path: Path, dialect: Dialect) -> Recording:
    # From memory, since a read of a real file would first allocate whatever length it claims.
    stream = io.BytesIO(read_bytes(path))
    try:
        header = _read_message("DemonstrationMetaProto", stream)
        stream.seek(BRAIN_OFFSET)
        brain = _read_message("BrainParametersProto", stream)
    except DecodeError:
        raise UserError(f"{path} is not a Unity .demo recording: its header is damaged.") from None
    if not 0 <= header.api_version <= NEWEST_VERSION:
        raise UserError(f"{path} has .demo version {header.api_version}; we read 0 and 1.")

    promised = max(header.number_steps, 0)
    records = list(islice(_records(stream), promised or None))
    if records and not promised:
        logger.warning(f"{path} was never closed. Its {len(records):,} records were recovered.")
    elif len(records) < promised:
        logger.warning(f"{path} breaks off after {len(records):,} of {promised:,} records.")
    try:
        return _paired(path, records, decode_action_spec(brain), dialect)
    except (UserError, FloatingPointError) as error:
        raise UserError(f"{path}: {error}") from None


def _paired(path: Path, records: list[Any], action: ActionSpec, dialect: Dialect) -> Recording:
    asked = np.flatnonzero([not record.agent_info.done for record in records[:-1]])
    if not len(asked):
        return Recording(path, {}, np.empty((0, 0)), None, np.empty(0, np.int64), None, True)
    seen = [records[index].agent_info for index in asked]
    sensors = sensors_of(seen[0], dialect)
    version = dialect.package_version
    if version is None and any(sensor.channels_last for sensor in sensors.values()):
        version = "2"  # or older, which is all that an export needs to know
    parts = {name: sensor.part for name, sensor in sensors.items()}
    spec = EnvSpec(parts, action, package_version=version)
    require_modest_spec(spec, len(seen))

    answers = [records[index + 1].action_info for index in asked]
    rows = [
        [*answer.continuous_actions, *answer.discrete_actions]
        or answer.vector_actions_deprecated[:]
        for answer in answers
    ]
    width = action.continuous + len(action.branches)
    if not width:
        raise UserError("Its behaviour has no actions.")
    if not {len(row) for row in rows} <= {0, width}:
        raise UserError(f"Not every record has its behaviour's {action} actions.")
    require_memory(8 * len(rows) * width, f"{len(rows):,} of {action} actions", "Use fewer.")
    blank = [index for index, row in enumerate(rows) if not row]
    actions = np.array([row or [0] * width for row in rows], float)
    # A done record starts no pair, so a gap is an episode's end.
    bounds = np.r_[0, np.flatnonzero(np.diff(asked) > 1) + 1, len(asked)]
    observations = decode_observations(sensors, seen)
    mask = decode_masks(action, seen)
    is_guessed = not dialect.release and any(sensor.is_interleaved for sensor in sensors.values())
    lengths = np.diff(bounds)
    return Recording(path, observations, actions, mask, lengths, spec, True, blank, is_guessed)


def _records(stream: io.BytesIO) -> Iterator[Any]:
    """The records, up to the file's end, a torn record, or a stray copy of the header."""
    while True:
        try:
            record = _read_message("AgentInfoActionPairProto", stream)
        except DecodeError:
            return
        if not record.agent_info.observations:
            return
        yield record


def _read_message(name: str, stream: io.BytesIO) -> Any:
    """The next message, which follows its own length. DecodeError if there is no whole one."""
    try:
        message = parse_length_prefixed(message_type(name), stream)
    except (ValueError, OverflowError) as error:  # it is cut short, or its length is absurd
        raise DecodeError(name) from error
    if message is None:
        raise DecodeError(name)
    return message
