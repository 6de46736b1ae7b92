"""Names that the system's code page cannot spell, as on a Western Windows."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BRIEF, read_summary

from rl_pipeline.runs.curves import draw_curves
from rl_pipeline.utils import lettering
from rl_pipeline.utils.streams import SafeStream

NAME = "賽車é"
# As on Windows, paths may then hold any letter, but a file that is opened with no encoding may not.
IN_A_CODE_PAGE = """
import locale, sys
from rl_pipeline.cli.main import main
locale.setlocale(locale.LC_CTYPE, "C")
sys.exit(main())
"""


def test_only_the_letters_that_a_stream_lacks_are_escaped():
    written = io.BytesIO()
    stream = SafeStream(io.TextIOWrapper(written, "cp1252"))
    stream.write(NAME)
    stream.flush()
    assert written.getvalue().decode("cp1252") == r"\u8cfd\u8ecaé"


@pytest.mark.filterwarnings("error")
def test_curves_are_drawn_without_a_warning_for_letters_that_no_font_has():
    rows = [{"env_steps": 1, "episode/score_mean": 1}]
    draw_curves({NAME: rows, "other": rows}, f"{NAME}\U00013000", Path("c.png"))
    assert Path("c.png").is_file()


@pytest.mark.filterwarnings("error")
def test_a_fallback_font_supplies_letters_even_if_it_has_no_bold(monkeypatch, caplog):
    rows = [{"env_steps": 1, "episode/score_mean": 1}]
    for name, fonts in (("boxed.png", []), ("drawn.png", ["cmex10", "STIXGeneral"])):
        monkeypatch.setattr(lettering, "FALLBACK_FONTS", fonts)  # these come with Matplotlib
        draw_curves({"": rows}, "Ⓐ", Path(name))
    assert Path("boxed.png").read_bytes() != Path("drawn.png").read_bytes()
    assert caplog.text == ""


@pytest.mark.slow
def test_a_run_with_such_a_name_complains_of_nothing_and_wandbs_log_keeps_the_name():
    words = ["env=cartpole", *BRIEF, f"exp_name={NAME}", f"hydra.run.dir={NAME}"]
    command = [sys.executable, "-X", "utf8=0", "-c", IN_A_CODE_PAGE, *words]
    environment = os.environ | {"WANDB_MODE": "offline", "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252")
    assert (result.returncode, result.stderr) == (0, "")
    assert read_summary(NAME)["status"] == "finished"
    [log] = Path(NAME).glob("wandb/offline-run-*/logs/debug.log")
    assert f"'exp_name': '{NAME}'" in log.read_text("utf-8")
