"""Drawing the simulator from above: one tile for each race, and a table of finishing times."""

import math
from collections import deque

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rl_pipeline.envs.contract import Picture
from rl_pipeline.envs.race.simulator import Simulator
from rl_pipeline.envs.race.track import GROUND, MUD, WALL, WATER, Track
from rl_pipeline.envs.race.world import Records

MOST_RACES_SHOWN = 6
# In pixels, when there are several tiles.
TILE_WIDTH, TILE_HEIGHT = 300, 244
CAPTION_HEIGHT = 26
SUPERSAMPLING = 2  # Pillow does not smooth edges, so draw large and shrink
TRAIL_FRAMES = 12

CELL_COLOURS = {GROUND: "#a8d08d", WATER: "#2f6f9f", WALL: "#4a4e57", MUD: "#96714a"}
SHORE = "#e9dfb4"
CAPTION = "#16222e"
TEXT = "#f4f6f8"
MARKER = "#ffffff"
ITEM_COLOURS = ("#ff8fab", "#fff3b0", "#16222e", "#adb5bd", "#90e0ef")  # by item id
RACER_COLOURS = ("#e5383b", "#ffb703", "#7b2cbf", "#0b57d0")


class Camera:
    """Follows each copy's first race, and then holds its last picture."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._tiles: list[_Tile] = []

    def picture(self) -> Picture:
        simulator = self._simulator
        count = simulator.copies
        if not self._tiles:
            zoom = 2 if count == 1 else 1
            tracks = [simulator.tracks[track] for track in simulator.races["track"]]
            self._tiles = [_Tile(track, len(simulator.racers), zoom) for track in tracks]
        for index, tile in enumerate(self._tiles):
            if simulator.races["turn"][index] == index:
                seconds = simulator.races["ticks"][index] * simulator.physics.tick
                props = (simulator.boxes[index, : len(tile.track.boxes)], simulator.weapons[index])
                tile.update(
                    simulator.racers[:, index], *props, seconds, simulator.physics.racer_radius
                )

        columns = 2 if count == 4 else min(count, 3)
        width, height = self._tiles[0].image.size
        sheet = Image.new("RGB", (columns * width, math.ceil(count / columns) * height), CAPTION)
        for index, tile in enumerate(self._tiles):
            sheet.paste(tile.image, (index % columns * width, index // columns * height))
        if count % columns:
            self._draw_times(sheet, left=count % columns * width, top=sheet.height - height)
        return np.asarray(sheet)

    def _draw_times(self, sheet: Image.Image, left: int, top: int) -> None:
        pen = ImageDraw.Draw(sheet)
        font = ImageFont.load_default(14)
        columns = [left + 134 + 44 * player for player in range(len(self._simulator.racers))]
        pen.text((left + 16, top + 46), "finish (s)", TEXT, font, anchor="lm")
        for x, colour in zip(columns, RACER_COLOURS, strict=False):
            pen.ellipse((x - 6, top + 40, x + 6, top + 52), colour, MARKER)
        for row, tile in enumerate(self._tiles):
            y = top + 80 + 30 * row
            pen.text((left + 16, y), tile.track.name[:13], TEXT, font, anchor="lm")
            for player, x in enumerate(columns):
                seconds = tile.finish_seconds.get(player)
                pen.text((x, y), "-" if seconds is None else f"{seconds:.1f}", TEXT, font, "mm")


class _Tile:
    def __init__(self, track: Track, players: int, zoom: int) -> None:
        self.track = track
        self.finish_seconds: dict[int, float] = {}
        self._trails: list[deque[tuple[float, float]]] = [
            deque(maxlen=TRAIL_FRAMES) for _ in range(players)
        ]
        self._unit = zoom * SUPERSAMPLING
        self._size = (TILE_WIDTH * self._unit, TILE_HEIGHT * self._unit)
        self._caption = CAPTION_HEIGHT * self._unit
        width, height = track.cells.shape
        self._metre = min(self._size[0] / width, (self._size[1] - self._caption) / height)
        self._font = ImageFont.load_default(13 * self._unit)
        self._background = self._draw_track()
        self.image = self._background.reduce(SUPERSAMPLING)

    def update(
        self, racers: Records, boxes: Records, weapons: Records, seconds: float, radius: float
    ) -> None:
        image = self._background.copy()
        pen = ImageDraw.Draw(image)
        for props, draw in ((boxes, pen.rectangle), (weapons, pen.ellipse)):
            for prop in props[props["item"] > 0]:
                square = _square(self._point(prop["x"], prop["z"]), 3 * self._unit)
                draw(square, ITEM_COLOURS[prop["item"] - 1], CAPTION, self._unit)
        for player, (racer, trail) in enumerate(zip(racers, self._trails, strict=True)):
            if racer["finished"]:
                self.finish_seconds.setdefault(player, seconds)
            if racer["respawn_ticks"]:
                trail.clear()
            trail.append(self._point(racer["x"], racer["z"]))
            pen.line(list(trail), RACER_COLOURS[player], 2 * self._unit, joint="curve")
        size = max(radius * self._metre, 4 * self._unit)
        for racer, trail, colour in zip(racers, self._trails, RACER_COLOURS, strict=False):
            fill, outline = (None, colour) if racer["respawn_ticks"] else (colour, MARKER)
            pen.ellipse(_square(trail[-1], size), fill, outline, self._unit)
        status = f"{len(self.finish_seconds)}/{len(racers)} home   {seconds:4.1f} s"
        corner = (self._size[0] - 8 * self._unit, self._caption / 2)
        pen.text(corner, status, TEXT, self._font, anchor="rm")
        self.image = image.reduce(SUPERSAMPLING)

    def _point(self, x: float, z: float) -> tuple[float, float]:
        """The pixel of a point in metres, with the track centred below the caption."""
        width, height = self.track.cells.shape
        return (
            self._size[0] / 2 + (x - width / 2) * self._metre,
            (self._size[1] + self._caption) / 2 - (z - height / 2) * self._metre,
        )

    def _draw_track(self) -> Image.Image:
        image = Image.new("RGB", self._size, CELL_COLOURS[WATER])
        pen = ImageDraw.Draw(image)
        land = np.argwhere(self.track.cells != WATER).tolist()
        for x, z in land:
            pen.rectangle(_square(self._point(x + 0.5, z + 0.5), 0.64 * self._metre), SHORE)
        for x, z in land:
            colour = CELL_COLOURS[self.track.cells[x, z]]
            pen.rectangle(_square(self._point(x + 0.5, z + 0.5), 0.5 * self._metre), colour)
        for x, z in self.track.starts:
            pen.rectangle(_square(self._point(x + 0.5, z + 0.5), 0.42 * self._metre), SHORE)
        for number, (x, z) in enumerate(self.track.checkpoints, start=1):
            middle = self._point(x + 0.5, z + 0.5)
            fill, ink = (
                (CAPTION, TEXT) if number == len(self.track.checkpoints) else (TEXT, CAPTION)
            )
            pen.ellipse(_square(middle, 9 * self._unit), fill)
            pen.text(middle, str(number), ink, self._font, anchor="mm")
        pen.rectangle((0, 0, self._size[0] - 1, self._size[1] - 1), None, CAPTION, self._unit)
        pen.rectangle((0, 0, self._size[0], self._caption), CAPTION)
        pen.text((8 * self._unit, self._caption / 2), self.track.name[:22], TEXT, self._font, "lm")
        return image


def _square(middle: tuple[float, float], half: float) -> tuple[float, float, float, float]:
    return middle[0] - half, middle[1] - half, middle[0] + half, middle[1] + half
