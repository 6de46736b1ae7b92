"""The bytes of users' files: the encodings of text, and the framing of .demo records."""

import tracemalloc
from pathlib import Path

import pytest
from recordings import demo_bytes, signal_records

from rl_pipeline import UserError
from rl_pipeline.data.demos.unity_demo import BRAIN_OFFSET, read_demo
from rl_pipeline.envs.unity.decoding import Dialect


def pairs_in(data):
    Path("a.demo").write_bytes(data)
    return len(read_demo(Path("a.demo"), Dialect()).actions)


BAD_LENGTHS = {
    "torn": b"\x80",
    "2 GB": b"\xff\xff\xff\xff\x07",
    "2**63 - 1": b"\xff" * 8 + b"\x7f",
    "2**64 - 1": b"\xff" * 9 + b"\x01",
    "endless": b"\xff" * 40,
}


@pytest.mark.parametrize("length", BAD_LENGTHS.values(), ids=BAD_LENGTHS)
def test_a_bad_length_ends_a_demo_and_allocates_nothing(length):
    whole = demo_bytes(signal_records(6), is_closed=False)
    pairs = pairs_in(whole)
    tracemalloc.start()
    try:
        assert pairs_in(whole + length) == pairs > 0
        for start in (b"", whole[:BRAIN_OFFSET]):
            with pytest.raises(UserError, match="its header is damaged"):
                pairs_in(start + length)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
