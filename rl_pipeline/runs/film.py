"""Filming a policy as a GIF that plays at the env's real pace."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from rl_pipeline.envs.contract import Drawable, Picture, Step
from rl_pipeline.runs.writing import atomic_write

MAX_SECONDS = 30.0
MAX_FRAME_RATE = 25.0
MAX_SIDE = 960  # pixels
FINAL_PAUSE_MS = 1500
COLOUR_TOLERANCE = 40  # of 255


def write_film(steps: Iterable[Step], scene: Drawable, path: Path) -> bool:
    """Film until the agents of the first step have all ended. False if the env cannot draw."""
    stride = math.ceil(scene.steps_per_second / MAX_FRAME_RATE)
    frames: list[Image.Image] = []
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
            frames.append(_to_frame(picture, frames[-1] if frames else None))
        if over:
            break

    first, *rest = frames
    frame_ms = 1000 * stride / scene.steps_per_second
    with atomic_write(path) as file:
        durations = [frame_ms] * len(rest) + [FINAL_PAUSE_MS]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return True


def _to_frame(picture: Picture, previous: Image.Image | None) -> Image.Image:
    """Keep the last palette while it fits: colours then hold still, and frames store as changes."""
    image = Image.fromarray(picture).convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    if previous is not None:
        frame = image.quantize(palette=previous, dither=Image.Dither.NONE)
        sample, quantised = (
            np.asarray(each.resize((96, 96), Image.Resampling.NEAREST).convert("RGB"), np.int16)
            for each in (image, frame)
        )
        if np.abs(sample - quantised).max() <= COLOUR_TOLERANCE:
            return frame
    return image.quantize(255, Image.Quantize.FASTOCTREE)
