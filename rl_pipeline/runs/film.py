"""Filming a policy as a GIF that plays at the env's real pace."""

import io
import math
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from rl_pipeline.envs.contract import Drawable, Picture, Step
from rl_pipeline.runs.folder import atomic_write

MAX_SECONDS = 30.0
MAX_FRAME_RATE = 25.0
MAX_SIDE = 960  # pixels
FINAL_PAUSE_MS = 1500
PALETTE_SAMPLES = 8


def write_film(steps: Iterable[Step], scene: Drawable, path: Path) -> bool:
    """Film until the agents of the first step have all ended. False if the env cannot draw."""
    stride = math.ceil(scene.steps_per_second / MAX_FRAME_RATE)
    frames: list[bytes] = []
    playing: set[int] = set()
    for index, step in enumerate(steps):
        if index == 0:
            playing = set(step.decisions.agents.tolist())
        playing -= {outcome.agent for outcome in step.outcomes}
        over = index > 0 and (not playing or index >= MAX_SECONDS * scene.steps_per_second)
        # An env that has already started its next episode no longer shows the ending.
        restarted = any(outcome.agent in step.decisions.agents for outcome in step.outcomes)
        if index % stride == 0 and not (over and restarted):
            picture = scene.render()
            if picture is None:
                return False
            frames.append(_compress(picture))
        if over:
            break

    palette = _shared_palette(frames)
    first, *rest = (
        _open(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    frame_ms = 1000 * stride / scene.steps_per_second
    with atomic_write(path) as file:
        durations = [frame_ms] * len(rest) + [FINAL_PAUSE_MS]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return True


def _compress(picture: Picture) -> bytes:
    """Hundreds of raw frames would take more memory than the training did."""
    image = Image.fromarray(picture).convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _open(frame: bytes) -> Image.Image:
    return Image.open(io.BytesIO(frame))


def _shared_palette(frames: list[bytes]) -> Image.Image:
    """One for the whole film, so that colours do not flicker and frames store as changes."""
    samples = [_open(frame) for frame in frames[:: math.ceil(len(frames) / PALETTE_SAMPLES)]]
    width, height = samples[0].size
    sheet = Image.new("RGB", (width, height * len(samples)))
    for index, sample in enumerate(samples):
        sheet.paste(sample, (0, index * height))
    return sheet.quantize(255, Image.Quantize.FASTOCTREE)
