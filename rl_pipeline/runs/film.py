"""Filming a policy as a GIF that plays at the env's real pace."""

import io
import logging
import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from rl_pipeline.envs.contract import Drawable, Picture, Step

MAX_SECONDS = 30.0
MAX_FRAME_RATE = 25.0
MAX_SIDE = 960  # pixels
FINAL_PAUSE_MS = 1500
COLOUR_TOLERANCE = 40  # of 255

logger = logging.getLogger(__name__)


def make_film(steps: Iterable[Step], scene: Drawable) -> bytes | None:
    """Film until the first agents to act have all ended. None if the env cannot draw."""
    stride = math.ceil(scene.steps_per_second / MAX_FRAME_RATE)
    frames: list[Image.Image] = []
    playing: set[int] = set()
    has_begun = False
    for index, step in enumerate(steps):
        playing -= {outcome.agent for outcome in step.outcomes}
        is_late = index >= MAX_SECONDS * scene.steps_per_second
        over = index > 0 and (is_late or (has_begun and not playing))
        if not has_begun:  # in a turn-based game, others may move first
            playing = set(step.decisions.agents.tolist())
            has_begun = bool(playing)
        # An env that has already started its next episode no longer shows the ending.
        restarted = any(outcome.agent in step.decisions.agents for outcome in step.outcomes)
        if index % stride == 0 and not (over and restarted):
            picture = scene.render()
            if picture is None:
                return None
            frames.append(_to_frame(picture, frames[-1] if frames else None))
        if over:
            break

    if all(frame.convert("RGB").getbbox() is None for frame in frames):
        logger.warning("The film is all black. Some envs draw nothing when SDL_VIDEODRIVER=dummy.")
    first, *rest = frames
    frame_ms = 1000 * stride / scene.steps_per_second
    durations = [frame_ms] * len(rest) + [FINAL_PAUSE_MS]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()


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
