"""Deleting from a layer over a cache loses nothing, and so asks nothing."""

from pathlib import Path

import pytest

from tests.network.conftest import WORKS
from treadle.testing import bash, say

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not WORKS, reason="needs bubblewrap")]


@pytest.mark.parametrize(
    ("config", "status"),
    [("", "completed"), ('writable = ["~/.cache/x/y"]', "waiting"), ("enabled = false", "waiting")],
)
async def test_it_asks_only_if_the_users_files_would_go(run, model, configure, config, status):
    (kept := Path.home() / ".cache/x/y/z").parent.mkdir(parents=True)
    kept.touch()
    configure(f"[sandbox]\n{config}")
    model.script(bash("rm -rf ~/.cache/x"), say("done"))
    assert (await run(mode="auto")).status == status
    assert kept.exists()
