import numpy as np
import pytest
from helpers import write

from rl_pipeline import UserError
from rl_pipeline.envs.race.generator import generate_track
from rl_pipeline.envs.race.track import GROUND, MUD, WALL, WATER, load_track

TRACK = "; Départ\n.2#\nmm~\nS?1\n"


def test_the_top_row_is_north():
    track = load_track(str(write("t.txt", TRACK.replace("mm~", "mm."))))
    assert (track.starts, track.checkpoints) == ([(0, 0)], [(2, 0), (1, 2)])
    assert track.cells[:, 1].tolist() == [MUD, MUD, GROUND]
    assert track.cells[2, 2] == WALL
    assert np.array(track.mud_pits()).tolist() == [[1.0, 1.5]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TRACK, "utf-8-sig"),
        (TRACK, "utf-16"),
        (TRACK, "utf-16-be"),
        (TRACK, "cp1252"),
        (TRACK.replace("\n", "\r\n"), "utf-8"),
        (TRACK.replace("\n", " \t\n\n"), "utf-8"),
        (TRACK.swapcase().rstrip(), "utf-8"),
        (TRACK.replace("~", ""), "utf-8"),
    ],
)
def test_a_track_reads_the_same_however_it_was_saved(text, encoding):
    clean = load_track(str(write("clean.txt", TRACK)))
    saved = load_track(str(write("saved.txt", text, encoding)))
    assert np.array_equal(saved.cells, clean.cells)
    assert (saved.starts, saved.checkpoints) == (clean.starts, clean.checkpoints)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("; note\nS.x1", "t.txt, line 2, column 3: 'x' is not one of"),
        ("S11", "line 1, column 3: checkpoint 1 appears twice"),
        ("..1", "no start"),
        ("", "no start"),
        ("S..", "checkpoint 1 is missing"),
        ("S13", "checkpoint 2 is missing"),
        ("S1#2", "checkpoint 2 cannot be reached"),
        ("S~\n~1", "checkpoint 1 cannot be reached"),
        ("S1" + "." * 600, "over the limit"),
    ],
)
def test_a_bad_track_is_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        load_track(str(write("t.txt", text)))


def test_an_unknown_track_gets_the_nearest_name():
    with pytest.raises(UserError, match=r"Did you mean s_bend\?"):
        load_track("s-bend")


def test_generated_tracks_are_seeded_varied_and_finishable():
    tracks = [generate_track(np.random.default_rng(seed), seed / 60) for seed in (*range(60), 0)]
    assert np.array_equal(tracks[0].cells, tracks[-1].cells)
    assert len({track.cells.tobytes() for track in tracks}) == 60
    for track in tracks:
        land = (track.cells != WATER) & (track.cells != WALL)
        reached = np.zeros_like(land)
        reached[track.starts[0]] = True
        for _ in range(150):  # flood by shifting; the water round the edge stops any wrapping
            shifted = [np.roll(reached, by, axis) for by in (1, -1) for axis in (0, 1)]
            reached |= land & np.any(shifted, axis=0)
        assert all(reached[cell] for cell in track.starts + track.checkpoints)
