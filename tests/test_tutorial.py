"""The tutorial's Python examples, as the cells of a notebook in a real kernel."""

import re

import pytest
from helpers import REPOSITORY
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.slow


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """A function that runs a cell, and gives all the text that it shows."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))  # so that the kernel is this Python
    kernel, client = start_new_kernel(cwd=tmp_path)

    def run(code):
        shown = []

        def note(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))

        reply = client.execute_interactive(code, output_hook=note, timeout=200)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(shown)

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_the_examples_run_in_a_notebook_and_show_what_the_text_says(run_cell, cli):
    tutorial = (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
    _, trained, acted, compared = map(run_cell, re.findall(r"```python\n(.*?)```", tutorial, re.S))

    assert "Finished after" in trained
    assert float(re.search(r"Docked: (.*)", trained)[1]) >= 0.9
    assert run_cell("run.summary['env_steps'] < 100_000") == "True"
    assert "Nearer is better: True" in acted
    rates = dict(re.findall(r"^distance=(\S+) +(\S+)$", compared, re.M))
    assert float(rates["-0.05"]) > float(rates["0"])
    assert "distance=-0.05" in cli("compare", "outputs/dock")[1]
