"""Real commands under the real sandbox, with and without overlays."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

import treadle
from treadle.jobs.sandbox import cache_layers, detection
from treadle.testing import bash, say

# Tests have another home, so these are looked up first.
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "treadle-projects/bin")
RUSTUP = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
# As bubblewrap before 0.11.
WITHOUT_OVERLAYS = """\
#!/bin/sh
for each; do
    case $each in
        --) break ;;
        --*overlay*) echo "bwrap: Unknown option $each" >&2; exit 1 ;;
    esac
done
exec {} "$@"
"""


@cache
def installed():
    return detection.detect() if sys.platform == "linux" else detection.Missing("", "")


@pytest.fixture(autouse=True)
def needs_bubblewrap():
    if isinstance(installed(), detection.Missing):
        pytest.skip("needs a bubblewrap that works")


@pytest.fixture(params=["overlays", pytest.param("copies", marks=pytest.mark.slow)])
def way(request, monkeypatch, tmp_path):
    """`variables` leads tools to their layers as Seatbelt does, with no mount over a cache."""
    if request.param == "overlays" and not installed().overlays:
        pytest.skip("needs a bubblewrap that has overlays")
    if request.param != "overlays":
        (folder := tmp_path / "system").mkdir()
        (folder / "bwrap").write_text(WITHOUT_OVERLAYS.format(installed().bwrap))
        (folder / "bwrap").chmod(0o755)
        monkeypatch.setattr(detection, "SYSTEM_PATH", f"{folder}:{detection.SYSTEM_PATH}")
        assert not detection.detect().overlays
    if request.param == "variables":
        monkeypatch.setattr(cache_layers, "_divided", lambda found, words: ([], found))
    return request.param


@pytest.fixture
def need(monkeypatch):
    def need(*programs):
        monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], str(TOOLS)]))
        monkeypatch.setenv("RUSTUP_HOME", RUSTUP)
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"needs {program}")

    return need


@pytest.fixture
def run(model, project):
    async def run(session="s", **options):
        given = {"model": model.name, "base_url": model.url, "cwd": project, "mode": "auto"}
        # A runner reads the variables once, and a test sets them as it goes.
        async with treadle.Runner() as runner:
            return await (await runner.start(session, session=session, **given | options)).wait()

    return run


@pytest.fixture
def results(run, model):
    """Runs calls, of which a text is a command, and gives each one's result. Nothing may ask."""

    async def results(*calls, **options):
        before = len(model.requests)
        turns = [bash(each) if isinstance(each, str) else each for each in calls]
        model.script(*turns, say("done"), when=options.get("session", ""))
        result = await run(**options)
        assert result.status == "completed", result
        return [request.tool_results[-1] for request in model.requests[before + 1 :]]

    return results
