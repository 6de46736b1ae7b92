"""Each parser of ours, on files as people save them and on damaged ones.

A damaged file must be read or refused, and nothing else. FUZZ_SECONDS=60 fuzzes each for that long.
"""

import json
import os
import random
import re
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from helpers import compose, write
from recordings import demo_bytes, entry, signal_records
from test_di_engine import CONFIG
from test_import import TRAINER
from unity_player import pngs

from rl_pipeline import UserError
from rl_pipeline.cli import arguments, import_
from rl_pipeline.data.demos.reading import fit_together, read_recordings, spec_of
from rl_pipeline.data.demos.unity_demo import read_demo
from rl_pipeline.envs.race.fields import STRUCTURE
from rl_pipeline.envs.race.generator import generate_track
from rl_pipeline.envs.race.structure import lay_out
from rl_pipeline.envs.race.track import load_track
from rl_pipeline.envs.unity.decoding import Dialect

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("FUZZ_SECONDS", "0"))
TRACK = "; Circuit d'été\n~~~~~~\n~S.m1~\n~.#?2~\n~~~~~~\n"
EXPERIMENT = (
    "# Expérience\nenv: cartpole\nmax_env_step: 1e6\nalgo:\n  collect:\n    n_sample: 1_000\n"
)
LESSONS = """  size:
    curriculum:
      - {name: A, value: 1, completion_criteria: {behavior: Ball, threshold: 0.5}}
      - {name: B, value: {sampler_type: uniform, sampler_parameters: {max_value: 3}}}
"""
ODD_TOKENS = [
    *"[]{}(),:-*&!#'\"\\\n\t\0é~ ",
    "null",
    "None",
    "-1",
    "0",
    "1e999",
    ".nan",
    "9" * 30,
    "${x}",
    "[]",
    "{}",
    "True",
    "'a'",
    "**",
]
SAVINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "ANSI with spaces": lambda text: text.replace("\n", "  \n").encode("cp1252"),
    "CR and blank lines": lambda text: (
        ("\n" + text.replace("\n", "\n\n")).replace("\n", "\r").encode()
    ),
    "other scripts": lambda text: text.replace("é", "設定 настройки").rstrip().encode(),
}


def read_track(path):
    track = load_track(str(path))
    return track.cells.tolist(), track.starts, track.checkpoints, track.boxes


def read_imported(path):
    import_.run(arguments.parse(["import", str(path), "--out", "out/e.yaml", "--drop-unsupported"]))
    return Path("out/e.yaml").read_text("utf-8")


def read_experiment(path):
    return compose(f"experiment={path}")


def read_pairs(path):
    recordings = read_recordings(path, Dialect())
    return fit_together(recordings, spec_of(recordings), None)


def read_structure(path):
    try:  # its caller turns a ValueError into the refusal
        layout, size = lay_out(json.loads(path.read_text("utf-8")), 1000)
    except ValueError as error:
        raise UserError(str(error)) from error
    assert all(0 <= index < size for indices in layout.values() for index in indices.flat)


TEXTS = {
    "track.txt": (TRACK, read_track),
    "experiment.yaml": (EXPERIMENT, read_experiment),
    "trainer.yaml": (TRAINER + LESSONS, read_imported),
    "config.py": (CONFIG, read_imported),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_means_the_same_however_it_was_saved(name):
    text, read = TEXTS[name]
    path = write(f"mes réglages (1)/{name}", text).absolute()
    expected = read(path)
    for manner, save in SAVINGS.items():
        path.write_bytes(save(text))
        assert read(path) == expected, manner


def damaged_text(text, rng):
    tokens = re.findall(r"[\w.]+|.", text, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.choice([0, 1, 1, 1, 5])] = [
            rng.choice(rng.choice([ODD_TOKENS, tokens]))
        ]
    return "".join(tokens).encode()


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.randbytes(rng.choice([1, 1, 1, 5]))
    return data[: rng.choice([None, None, rng.randrange(len(data))])]


def survives(name, sample, read, rounds):
    damage = damaged_text if isinstance(sample, str) else damaged_bytes
    path, deadline, refusals = Path(name).absolute(), time.monotonic() + SECONDS, 0
    for seed in count():
        if seed >= rounds and time.monotonic() > deadline:
            break
        path.write_bytes(damage(sample, random.Random(seed)))
        try:
            read(path)
        except UserError:
            refusals += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}: {path.read_bytes()!r}") from error
    assert 0 < refusals < seed


@pytest.mark.parametrize("name", TEXTS)
def test_damaged_text_is_read_or_refused(name):
    survives(name, *TEXTS[name], rounds=500 if name == "track.txt" else 60)


def test_a_damaged_structure_is_read_or_refused():
    survives("structure.json", json.dumps(STRUCTURE), read_structure, rounds=1000)


@pytest.mark.parametrize("kind", ["floats", "pictures"])
def test_a_damaged_recording_is_read_or_refused(kind):
    picture = pngs(np.zeros((2, 2, 3)), shape=[2, 2, 3])
    records = signal_records(3) if kind == "floats" else [entry(picture)] * 3
    survives("a.demo", demo_bytes(records), read_pairs, rounds=500)


def test_a_picture_with_a_short_header_is_refused():
    data = demo_bytes([entry(pngs(np.zeros((2, 2, 3)), shape=[2, 2, 3]))] * 3)
    # The same length, with the header's last 12 bytes made into an empty chunk.
    short = b"\0\0\0\1IHDR" + bytes(9) + b"teXt" + bytes(4)
    Path("a.demo").write_bytes(re.sub(rb"\0\0\0\rIHDR.{17}", lambda _: short, data, flags=re.S))
    with pytest.raises(UserError, match="damaged PNG: Truncated IHDR"):
        read_demo(Path("a.demo"), Dialect())


def test_a_damaged_npz_is_read_or_refused():
    np.savez("good.npz", states=np.ones((3, 2)), actions=[0, 1, 0], traj_lengths=[3])
    survives("a.npz", Path("good.npz").read_bytes(), read_pairs, rounds=700)


@pytest.mark.parametrize("seed", range(10))
def test_a_track_written_out_reads_back_the_same(seed):
    track = generate_track(np.random.default_rng(seed), seed / 10)
    marks = np.array(list(".~#m"))[track.cells]
    for mark, cells in (("?", track.boxes), ("s", track.starts)):
        for cell in cells:
            marks[cell] = mark
    for number, cell in enumerate(track.checkpoints, 1):
        marks[cell] = number
    rows = ["".join(row).rstrip("~").upper() or "~" for row in marks.T[::-1]]  # ragged
    cells, starts, checkpoints, boxes = read_track(write("t.txt", "\n".join(rows)).absolute())
    assert cells == track.cells[: len(cells)].tolist()
    assert (set(starts), checkpoints, set(boxes)) == (
        set(track.starts),
        track.checkpoints,
        set(track.boxes),
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_random_recording_gives_exactly_its_pairs(seed):
    rng = np.random.default_rng(seed)
    dones = rng.random(40) < 0.3
    records = [entry(index, ([index / 64], [0]), done=done) for index, done in enumerate(dones)]
    Path("a.demo").write_bytes(demo_bytes(records, is_closed=bool(seed % 2)))
    recording, asked = read_demo(Path("a.demo"), Dialect()), np.flatnonzero(~dones[:-1])
    assert recording.observations["obs_0"][:, 0].tolist() == asked.tolist()
    assert (64 * recording.actions[:, 0]).tolist() == (asked + 1).tolist()


def random_items(rng, depth):
    items = []
    for index in range(rng.randint(1, 3)):
        kind = rng.choice(
            ["float", "Vector2", "Vector3", "Vector", *["List", "Grid"] * (depth > 0)]
        )
        sizes = {name: rng.randint(1, 3) for name in ("vector_size", "item_count", "grid_size")}
        inner = {"items": random_items(rng, depth - 1)} if kind in ("List", "Grid") else {}
        items.append({"key": f"k{index}", "type": kind} | sizes | inner)
    return items


def test_a_random_structure_covers_each_value_once():
    for seed in range(200):
        layout, size = lay_out(random_items(random.Random(seed), depth=2))
        assert sorted(index for indices in layout.values() for index in indices.flat) == list(
            range(size)
        )
