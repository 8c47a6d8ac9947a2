"""The benchmark counts what it says it counts, and refuses figures for work that was not done."""

import sys
from fractions import Fraction

import pytest

from bench.contestants import treadle_run
from bench.install import BenchError
from bench.measures import kernel, kill
from bench.place import Command, Place
from bench.reading import read_for
from bench.table import Row


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.place.CACHE", tmp_path)
    monkeypatch.setattr("bench.place.BYTECODE", "")
    monkeypatch.setattr("bench.contestants._prepare_treadle", lambda: None)
    for module in ("reading", "measures.kill"):
        monkeypatch.setattr(f"bench.{module}.check_out", lambda project, folder: None)


def python(code, *arguments):
    return Command([sys.executable, "-c", code, *arguments])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
async def test_a_detached_descendant_is_counted(tmp_path):
    code = """
import os, time
if os.fork() == 0:
    os.setsid()
    ballast = b"x" * 60_000_000
    while time.process_time() < 0.3:
        pass
"""
    used = await Place(tmp_path).run(python(code))
    assert used.cpu_seconds >= 0.29
    assert used.peak_mb >= 60


async def test_a_contestant_that_fails_gives_its_output_and_no_figure(tmp_path):
    with pytest.raises(BenchError, match="exited with 1:\nno luck"):
        await Place(tmp_path).run(python("raise SystemExit('no luck')"))


async def test_only_requests_that_carry_the_reads_count_as_steps():
    code = """
import sys, urllib.request
for step in range(3):
    body = open("data.txt", "rb").read(int(sys.argv[2])) * step
    urllib.request.urlopen(sys.argv[1] + "/chat/completions", body).read()
"""
    await read_for(lambda url: python(code, url, "1024"), steps=2)
    with pytest.raises(BenchError, match="finished 0 of 1 sessions in 3 requests"):
        await read_for(lambda url: python(code, url, "1000"), steps=2)


@pytest.mark.slow
async def test_only_commands_that_run_confined_count_as_steps():
    await read_for(treadle_run, steps=1, by_shell=True)
    with pytest.raises(BenchError, match="only if it runs under a sandbox"):
        await read_for(lambda url: treadle_run(url, "--mode", "full"), steps=1, by_shell=True)


@pytest.mark.slow
async def test_a_killed_command_is_judged_by_its_effect_and_the_next_request(monkeypatch):
    monkeypatch.setattr(kill, "GRACE_SECONDS", -kill.SECONDS)
    assert await kill.trial(kill.TREADLE) == (1, "The real result")


@pytest.mark.slow
async def test_the_warm_cells_are_all_counted():
    """Each cell differs, since a model that repeats a call is halted, yet all have one answer."""
    assert all(await kernel.warm_cells(3))


async def test_the_reported_tokens_do_not_grow_so_that_no_contestant_compacts():
    code = """
import re, sys, urllib.request
counts = set()
for step in range(3):
    body = b'"stream"' + open("data.txt", "rb").read() * step
    reply = urllib.request.urlopen(sys.argv[1] + "/responses", body).read()
    counts.update(re.findall(rb'"input_tokens":(\\d+)', reply))
assert len(counts) == 1, counts
"""
    await read_for(lambda url: python(code, url), steps=2)


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (Row("", "s", 5, ("pi", 30), Fraction(1, 6)), ("1/6.0", "at most 1/6", "yes")),
        (Row("", "s", 5.1, ("pi", 30), Fraction(1, 6)), ("1/5.9", "at most 1/6", "**no**")),
        (Row("", "MB", 80, ("pi", 100), under=80), ("0.80", "under 80 MB", "**no**")),
        (Row("", "", 255, at_least=256), ("", "at least 256", "**no**")),
        (Row("", "s", 2, ("pi", 1)), ("2.00", "", "")),
    ],
)
def test_a_row_says_whether_its_target_is_met(row, cells):
    assert row.cells()[3:] == cells
