"""The bytes of users' files: the encodings of text, and the framing of .demo records."""

import tracemalloc
from pathlib import Path

import pytest
from recordings import demo_bytes, signal_records

from rl_pipeline import UserError
from rl_pipeline.config.files import parse_yaml, read_text
from rl_pipeline.data.demos.unity_demo import BRAIN_OFFSET, read_demo
from rl_pipeline.envs.unity.decoding import Dialect

# Short or odd texts, of the kinds that statistical detectors misread.
WESTERN = ["", "\n", "S", "S1", "{}", "S..1\n....\n", "#é", "a: é", "a: €", "# “x” ± ½\nseed: 1\n"]
WESTERN += ["ID3: é\n", "; é\n" + "." * 500, "# coding: utf-16\nname = 'Größe'\n"]
WESTERN += ["seed: 1\n" * 50_000 + "# café"]
WORLDWIDE = ["# 学習率\na: 1\n", "a: привет", "#🙂"]


def read(data):
    Path("file").write_bytes(data)
    return read_text(Path("file"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_is_read_however_it_was_saved(encoding, mark, newline, caplog):
    for text in WESTERN + WORLDWIDE:
        assert read((mark + text).replace("\n", newline).encode(encoding)) == text
    assert not caplog.records


def test_windows_1252_is_read_however_short():
    characters = bytes(range(128, 256)).decode("cp1252", errors="ignore")
    short = [form.format(each) for each in characters for form in ("{}", "a: {}", "#{}\n")]
    for text in WESTERN + short:
        assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["shift_jis", "big5", "gbk"])
def test_a_comment_in_another_encoding_does_no_harm(encoding):
    text = read("# 中、\nseed: 1\n".encode(encoding))
    assert parse_yaml(text, Path("file")) == {"seed": 1}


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
