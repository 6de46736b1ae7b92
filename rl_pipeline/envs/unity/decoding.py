"""From the protocol's agent records to arrays. Live games and recordings use the same records."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rl_pipeline.config.env_schema import release_of
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.envs.contract import ActionSpec, EnvSpec, Observations, PartSpec
from rl_pipeline.utils.thread_pool import NO_THREADS, ThreadPool

Record = Any  # an AgentInfoProto
CHANNELS_FIRST = [1, 2, 2]  # an image's dimension properties from package 3.0 on
CHANNELS_LAST = [2, 2, 1]
FIRST_TRUE_LAYOUT = (4, 0, 1)  # from 3.0 until this release, floats ignore the declared order
CONTINUOUS_SPACE = 1
GOAL_SIGNAL = 1
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True)
class Dialect:
    """What decides how a game's images are read."""

    package_version: str | None = None  # of com.unity.ml-agents
    is_legacy: bool = False  # read as for a policy with legacy parts, faults and all

    @property
    def release(self) -> tuple[int, ...]:
        """Empty where it is not known."""
        return release_of(self.package_version)


@dataclass
class Sensor:
    """One sensor's observations. Images come out channels first, as ONNX files have them."""

    name: str
    wire_shape: tuple[int, ...]
    channels_last: bool  # in `wire_shape`
    is_png: bool
    is_interleaved: bool  # its floats lie channels last, although its shape says otherwise
    is_camera: bool  # whose grey is the mean of red, green and blue; a grid's is red alone
    is_goal: bool = False

    @classmethod
    def of(cls, observation: Any, dialect: Dialect) -> Self:
        shape = tuple(observation.shape)
        properties = observation.dimension_properties
        is_image = len(shape) == 3
        is_png = bool(observation.compression_type)
        channels_first = properties == CHANNELS_FIRST
        if dialect.is_legacy:
            return cls(
                observation.name, shape, is_image and not channels_first, is_png, False, True
            )
        channels_first |= dialect.release >= (3,) and properties != CHANNELS_LAST
        has_float_channels = is_image and channels_first and not is_png and shape[0] > 1
        return cls(
            observation.name,
            shape,
            channels_last=is_image and not channels_first,
            is_png=is_png,
            is_interleaved=has_float_channels and dialect.release < FIRST_TRUE_LAYOUT,
            is_camera=any(word in observation.name.lower() for word in ("camera", "texture")),
            is_goal=observation.observation_type == GOAL_SIGNAL,
        )

    @property
    def part(self) -> PartSpec:
        shape = self.wire_shape
        shape = (shape[2], shape[0], shape[1]) if self.channels_last else shape
        layout = "channels_first" if len(shape) == 3 else None
        dtype = "uint8" if self.is_png else "float32"
        return PartSpec(
            shape,
            dtype,
            layout=layout,
            label=self.name or None,
            is_buffer=len(shape) == 2,
            is_goal=self.is_goal,
        )

    def decode(self, observations: Sequence[Any], pool: ThreadPool = NO_THREADS) -> NDArray[Any]:
        if self.is_png:
            images = np.empty((len(observations), *self.part.shape), np.uint8)
            planes = pool.map(self._planes_of, [each.compressed_data for each in observations])
            for image, its_planes, observation in zip(images, planes, observations, strict=True):
                self._merge_planes(its_planes, list(observation.compressed_channel_mapping), image)
            return images
        data = bytearray().join([observation.float_data.data for observation in observations])
        if len(data) != 4 * len(observations) * math.prod(self.wire_shape):
            raise self._wrong_size()
        values = np.frombuffer(data, "<f4").reshape(len(observations), *self.wire_shape)
        if np.count_nonzero(np.isfinite(values)) < values.size:
            index = np.argwhere(~np.isfinite(values))[0, 1:].tolist()
            raise FloatingPointError(f"The sensor {self.name!r} sent NaN or infinity at {index}.")
        if self.is_interleaved:
            channels, height, width = self.wire_shape
            return values.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
        return values.transpose(0, 3, 1, 2) if self.channels_last else values

    def _planes_of(self, data: bytes) -> NDArray[np.uint8]:
        """[3 x files, height, width]: the red, green and blue of each PNG file in the data."""
        channels, height, width = self.part.shape if len(self.wire_shape) == 3 else (0, 0, 0)
        try:
            files = [Image.open(io.BytesIO(file)) for file in _split_pngs(data)]
            if not channels or {file.size for file in files} != {(width, height)}:
                raise self._wrong_size()
            planes = [band.tobytes() for file in files for band in file.convert("RGB").split()]
        except UserError:
            raise
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UserError(f"The sensor {self.name!r} sent a damaged PNG: {error}") from None
        return np.frombuffer(b"".join(planes), np.uint8).reshape(-1, height, width)

    def _merge_planes(
        self, planes: NDArray[np.uint8], mapping: list[int], image: NDArray[np.uint8]
    ) -> None:
        """Into `image`. The mapping names each plane's channel, or has -1 to drop it."""
        channels = len(image)
        mapping = mapping or [plane * (channels > 1) for plane in range(len(planes))]
        if len(planes) < len(mapping) <= 3 * channels and not planes[:3].any():
            # A stack's frames from before the episode are one black PNG each, however many
            # channels a frame has. They come first.
            planes = np.pad(planes, ((len(mapping) - len(planes), 0), (0, 0), (0, 0)))
        if len(mapping) != len(planes) or not set(mapping) >= set(range(channels)):
            raise self._wrong_size()
        if mapping == list(range(channels)):
            image[:] = planes
            return
        sources = [planes[np.equal(mapping, channel)] for channel in range(channels)]
        self.is_camera = self.is_camera or any(each[1:].any() for each in sources)
        for channel, each in zip(image, sources, strict=True):
            channel[:] = each.mean(axis=0).round() if self.is_camera and len(each) > 1 else each[0]

    def _wrong_size(self) -> UserError:
        return UserError(
            f"The sensor {self.name!r} sent data that does not fit its shape {self.wire_shape}."
            " Every agent of a behaviour must have the same sensors."
        )


def _split_pngs(data: bytes) -> list[bytes]:
    """Files joined end to end. Walks the chunks, since pixel data could hold a signature."""
    files = []
    start = 0
    while data.startswith(PNG_SIGNATURE, start):
        end = start + len(PNG_SIGNATURE)
        kind = b""
        while kind != b"IEND" and end < len(data):
            kind = data[end + 4 : end + 8]
            end += 12 + int.from_bytes(data[end : end + 4])  # length, kind, content, checksum
        files.append(data[start:end])
        start = end
    return files


def sensors_of(record: Record, dialect: Dialect) -> dict[str, Sensor]:
    """By the names of their inputs in an ONNX file."""
    sensors = [Sensor.of(observation, dialect) for observation in record.observations]
    return {f"obs_{index}": sensor for index, sensor in enumerate(sensors)}


def require_modest_spec(spec: EnvSpec, records: int) -> None:
    """Shapes are only claims, and arrays are made to fit them."""
    sizes = [size for part in spec.observations.values() for size in part.shape]
    if min([spec.action.continuous, *sizes]) < 0 or min(spec.action.branches, default=1) < 1:
        raise UserError(f"The behaviour claims {spec}, which cannot be.")
    floats = sum(math.prod(part.shape) for part in spec.observations.values())
    size = records * (4 * floats + sum(spec.action.branches))
    require_memory(size, f"{records:,} records of {spec}", "Use smaller sensors, or fewer records.")


def decode_observations(
    sensors: dict[str, Sensor], records: Sequence[Record], pool: ThreadPool = NO_THREADS
) -> Observations:
    """The pool's threads share out any PNG files."""
    lists = [record.observations for record in records]
    if any(len(observations) != len(sensors) for observations in lists):
        raise UserError("The agents of one behaviour have different numbers of sensors.")
    return {
        name: sensor.decode([observations[index] for observations in lists], pool)
        for index, (name, sensor) in enumerate(sensors.items())
    }


def decode_masks(action: ActionSpec, records: Sequence[Record]) -> NDArray[np.bool_] | None:
    """True where allowed. On the wire true forbids, and an agent that never set a mask has none."""
    choices = sum(action.branches)
    mask = None
    for row, record in enumerate(records if choices else ()):
        if len(record.action_mask) == choices:
            mask = np.ones((len(records), choices), np.bool_) if mask is None else mask
            mask[row] = np.logical_not(record.action_mask[:])
    return mask


def decode_action_spec(brain: Any) -> ActionSpec:
    """From a BrainParametersProto. Packages from before hybrid actions use the older fields."""
    spec = brain.action_spec
    if spec.num_continuous_actions or spec.discrete_branch_sizes:
        return ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    sizes = tuple(brain.vector_action_size_deprecated)
    if brain.vector_action_space_type_deprecated == CONTINUOUS_SPACE:
        return ActionSpec(sum(sizes))
    return ActionSpec(branches=sizes)
