"""From a policy's modules to the kernels' tables. It follows `Policy.forward`, layer by layer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rl_pipeline.backends.fused import activations, tables
from rl_pipeline.backends.fused.arrays import CACHE_LINE, Integers
from rl_pipeline.envs.contract import PartSpec
from rl_pipeline.models.encoders import Convolutions, Flatten, ImageTower
from rl_pipeline.models.policy import Policy

ACTIVATIONS = {
    nn.Tanh: activations.TANH,
    nn.ReLU: activations.RELU,
    nn.LeakyReLU: activations.LEAKY_RELU,
    nn.ELU: activations.ELU,
    nn.SiLU: activations.SILU,
}

Row = dict[str, int]  # of a table


class Place(NamedTuple):
    """A matrix in the scratch array, with a row for each step."""

    start: int
    width: int
    stride: int  # from one row to the next
    layers: frozenset[int] = frozenset()  # all that it depends on
    takes_gradient: bool = False


class Layout:
    """The tables of one policy, for blocks of up to `block_steps`."""

    def __init__(
        self,
        policy: Policy,
        parts: Mapping[str, PartSpec],  # of the observation, in the order of `Inputs` and `Scaling`
        weight_starts: Mapping[Tensor, int],  # where each parameter is in the flat array
        block_steps: int,
    ) -> None:
        self.block_steps = block_steps
        self.scratch_size = 0
        self.step_floats = 0  # in all of the places
        self._weight_starts = weight_starts
        self._layers: list[Row] = []
        self._offsets: list[Integers] = []
        self._outputs: list[Row] = []
        self._parts: list[Row] = []
        self._place_the_observations(policy, parts)
        self._add_the_networks(policy)

        self.layers = _table(tables.LAYER, self._layers)
        self.offsets = np.concatenate(self._offsets).astype(np.int64)
        self.parts = _table(tables.PART, self._parts)
        self.outputs = _table(tables.OUTPUT, self._outputs)

    def _place_the_observations(self, policy: Policy, parts: Mapping[str, PartSpec]) -> None:
        """Each picture gets a place, and the other parts share one."""
        self._shapes = {name: part.shape for name, part in parts.items()}
        self.sizes = {name: math.prod(part.shape) for name, part in parts.items()}
        self._pictures = {name: self._new_place(self.sizes[name]) for name in policy.pictures}
        others = [size for name, size in self.sizes.items() if name not in self._pictures]
        self._vectors = self._new_place(sum(others))
        next_vector = self._vectors.start
        scaling = 0
        for name, size in self.sizes.items():
            if name in self._pictures:
                place = self._pictures[name]
            else:
                place = self._vectors._replace(start=next_vector)
                next_vector += size
            source = {"is_bytes": parts[name].dtype == "uint8", "size": size, "scaling": scaling}
            self._parts.append(source | {"place": place.start, "width": place.stride})
            scaling += size

    def _add_the_networks(self, policy: Policy) -> None:
        features = self._body(policy.actor_body)
        recalled = []
        if policy.recurrence is not None:
            state = self._lstm(policy.recurrence.lstm, features)
            recalled = [state._replace(width=state.width // 2)]
            features = recalled[0] if policy.is_serial else self._joined([features, *recalled])
        self._output(tables.ACTOR, self._sequence(policy.actor_head, features))

        if policy.critic_body is not None:
            recalled = [each._replace(takes_gradient=not policy.is_serial) for each in recalled]
            features = self._joined([self._body(policy.critic_body), *recalled])
        *hidden, output = policy.critic_head
        features = self._sequence(hidden, features)
        for head in (output, *(each.output for each in policy.signal_heads.values())):
            self._output(tables.CRITIC, self._sequence([head], features))
        if recalled:
            self._output(tables.MEMORY, state)

    def _body(self, body: nn.Sequential) -> Place:
        encoder, *layers = body
        assert isinstance(encoder, Convolutions | Flatten)
        codes = []
        if isinstance(encoder, Convolutions):
            towers: Any = zip(encoder.images, encoder.towers, strict=True)
            codes = [self._tower(tower, *self._picture(name, tower)) for name, tower in towers]
        if self._vectors.width or not codes:
            codes.append(self._vectors)
        return self._sequence(layers, self._joined(codes))

    def _picture(self, name: str, tower: ImageTower) -> tuple[Place, Integers]:
        """Its place, and [channels, height, width] offsets of its pixels in a row there."""
        pixels = np.arange(self.sizes[name]).reshape(self._shapes[name])
        if tower.channels_last:
            pixels = np.moveaxis(pixels, -1, -3)
        return self._pictures[name], pixels.reshape(tower.shape)

    def _tower(self, tower: ImageTower, place: Place, pixels: Integers) -> Place:
        modules: list[Any] = list(tower.layers)
        for convolution, activation in zip(modules[::2], modules[1::2], strict=True):
            kernel, stride = convolution.kernel_size[0], convolution.stride[0]
            _, height, width = pixels.shape
            corners = pixels[0, : height - kernel + 1 : stride, : width - kernel + 1 : stride]
            window = pixels[:, :kernel, :kernel].ravel()
            place = self._linear(convolution.weight, convolution.bias, place, window, corners)
            self._layers[-1]["activation"] = ACTIVATIONS[type(activation)]
            pixels = np.moveaxis(np.arange(place.width).reshape(*corners.shape, -1), -1, 0)
        # A tower flattens its map with the channels last.
        return self._sequence(tower.dense, place, np.moveaxis(pixels, 0, -1).ravel())

    def _sequence(
        self, modules: Iterable[Any], place: Place, columns: Integers | None = None
    ) -> Place:
        """Dense layers and their activations. The first reads these columns, or else all."""
        for module in modules:
            if isinstance(module, nn.Linear):
                place = self._linear(module.weight, module.bias, place, columns)
                columns = None
            else:
                self._layers[-1]["activation"] = ACTIVATIONS[type(module)]
        return place

    def _linear(
        self,
        weight: Tensor,
        bias: Tensor,
        source: Place,
        window: Integers | None = None,
        corners: Integers | None = None,
    ) -> Place:
        """A window is offsets from a corner, in the weight's order. By default, a whole row."""
        window = np.arange(source.width) if window is None else window
        corners = np.zeros(1, np.int64) if corners is None else corners.ravel()
        place = self._new_place(len(corners) * len(weight))
        order = np.argsort(window)  # so that neighbours in memory can go as one vector
        row = self._windows(source, corners, window[order])
        row |= self._outputs_at(place, len(corners), len(weight))
        row |= self._weights(weight, bias, order)
        return self._add_layer(tables.LINEAR, row, place, source)

    def _lstm(self, lstm: Any, source: Place) -> Place:
        """Gives the state after each step."""
        gates = self._linear(lstm.weight_ih_l0, lstm.bias_ih_l0, source)
        before, after = (self._new_place(2 * lstm.hidden_size) for _ in range(2))
        columns = np.arange(lstm.hidden_size)
        row = self._windows(before, np.zeros(1, np.int64), columns)
        row |= self._outputs_at(gates, 1, gates.width)
        row |= self._weights(lstm.weight_hh_l0, lstm.bias_hh_l0, columns)
        return self._add_layer(tables.LSTM, row, after, gates)

    def _joined(self, sources: Sequence[Place]) -> Place:
        """Side by side, with no copy where there is only one."""
        if len(sources) == 1:
            return sources[0]
        place = self._new_place(sum(source.width for source in sources))
        start = place.start
        for source in sources:
            row = self._windows(source, np.zeros(1, np.int64), np.arange(source.width))
            row |= self._outputs_at(place._replace(start=start), 1, source.width)
            place = self._add_layer(tables.COPY, row, place, source)
            start += source.width
        return place

    def _output(self, serves: int, place: Place) -> None:
        self._outputs.append({"serves": serves, "place": place.start, "width": place.width})
        for index in place.layers:
            self._layers[index]["serves"] |= serves

    def _add_layer(self, kind: int, row: Row, place: Place, source: Place) -> Place:
        row |= {"kind": kind, "serves": 0, "passes_gradient": source.takes_gradient}
        self._layers.append(row | {"place": place.start, "width": place.width})
        layers = place.layers | source.layers | {len(self._layers) - 1}
        return place._replace(layers=layers, takes_gradient=True)

    def _windows(self, source: Place, corners: Integers, window: Integers) -> Row:
        rows = self._list(self._rows_of(source)[:, None] + corners)
        sizes = {"positions": len(corners), "fan_in": len(window)}
        return sizes | {"input_rows": rows, "input_columns": self._list(window)}

    def _outputs_at(self, place: Place, positions: int, fan_out: int) -> Row:
        rows = self._list(self._rows_of(place)[:, None] + np.arange(positions) * fan_out)
        columns = self._list(np.arange(fan_out))
        return {"fan_out": fan_out, "output_rows": rows, "output_columns": columns}

    def _weights(self, weight: Tensor, bias: Tensor, columns: Integers) -> Row:
        rows = self._weight_starts[weight] + np.arange(len(weight)) * len(columns)
        lists = {"weight_rows": self._list(rows), "weight_columns": self._list(columns)}
        return lists | {"bias": self._weight_starts[bias]}

    def _rows_of(self, place: Place) -> Integers:
        return place.start + np.arange(self.block_steps) * place.stride

    def _list(self, offsets: Integers) -> int:
        """Keep these offsets, and give where they start."""
        start = sum(map(len, self._offsets))
        self._offsets.append(offsets.ravel())
        return start

    def _new_place(self, width: int) -> Place:
        place = Place(self.scratch_size, width, width)
        self.step_floats += width
        lines = math.ceil(width * self.block_steps / CACHE_LINE)
        self.scratch_size += (lines + 1) * CACHE_LINE  # or places would compete for cache sets
        return place


def _table(columns: np.dtype[np.void], rows: Sequence[Row]) -> tables.Table:
    """A field that a row lacks is 0."""
    names = columns.names or ()
    return np.array([tuple(row.get(name, 0) for name in names) for row in rows], columns)
