"""What the sandbox's network changes for a check that passes in a shell."""

import socket
from pathlib import Path

import pytest

from treadle.testing import bash, say


@pytest.mark.slow
@pytest.mark.parametrize(("library", "status"), [("nock", "completed"), ("knock", "failed")])
async def test_a_check_with_http_mocks_is_also_tried_without_the_proxy(
    library, status, run, model, project
):
    (project / "package.json").write_text(f'{{"devDependencies": {{"{library}": "13"}}}}')
    model.script(*[say("done")] * 4)
    assert (await run(mode="auto", until='test -z "$https_proxy"')).status == status


async def test_a_unix_socket_of_the_machines_is_named_with_the_way_out(run, model, monkeypatch):
    monkeypatch.chdir(Path.home().parent)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("db")
        model.script(bash(f"ls {Path.cwd()}/db"), say("done"))
        await run(mode="auto")
    assert "Connect to the server's port on localhost" in model.last_tool_result
