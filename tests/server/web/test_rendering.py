"""What the stream tells the page, and what a refresh costs."""

import re

import pytest

from treadle.client.session import Session
from treadle.core import live
from treadle.core.events import Record
from treadle.server.web.rendering import _environment, updates
from treadle.testing import call, say
from treadle.transcript.projection import Projection


def streamed(pieces):
    projection = Projection()
    records = (Record("s", None, 0, live.Fragment("text", piece)) for piece in pieces)
    return [told for record in records for told in updates(projection, record)]


def test_markdown_is_drawn_while_it_streams():
    html = streamed(["- **bo", "ld** <b>\n", "```\nco"])[-1]["html"]
    assert "<li><strong>bold</strong> &lt;b&gt;</li>" in html and "<code>co" in html


def test_a_long_text_is_not_drawn_again_for_every_piece():
    told = streamed(["word "] * 2000)
    assert sum(len(each.get("html", "")) for each in told) < 60 * 10_000


@pytest.mark.slow
async def test_refreshes_of_an_unchanged_session_ask_git_nothing(daemon, model, monkeypatch):
    model.script(call("write", path="a", content="a"), say("Done."))
    await daemon.start(mode="auto")
    await daemon.reaches("completed")
    readings, work = [], Session.work
    monkeypatch.setattr(Session, "work", lambda self: readings.append(self.id) or work(self))
    async with daemon.http.get("/sessions/s?before=0") as first:
        assert "work unchecked" in await first.text()
    headers = {"If-None-Match": first.headers["ETag"]}
    async with daemon.http.get("/sessions/s?before=0", headers=headers) as second:
        assert (second.status, readings) == (304, ["s"])
    await daemon.post("/api/sessions/s/undo")
    async with daemon.http.get("/sessions/s?before=0", headers=headers) as third:
        assert "status undone" in await third.text()


@pytest.mark.slow
async def test_a_session_reads_undone_only_when_no_run_stands(daemon, model):
    async def reads(words):
        for page in ("/sessions/s", "/sessions"):
            async with daemon.http.get(page) as reply:
                assert re.findall(r">((?:partly )?undone)<", await reply.text()) == [words]

    async def run():
        await daemon.start(mode="auto")
        await daemon.reaches("completed")

    model.respond(lambda request: say("Done."))
    await run()
    await run()
    await daemon.post("/api/sessions/s/undo")
    await reads("partly undone")
    await daemon.post("/api/sessions/s/undo")
    await reads("undone")
    await run()
    await daemon.post("/api/sessions/s/undo")
    await reads("undone")


@pytest.mark.slow
async def test_a_new_run_takes_a_check_and_a_cap(daemon, model, project, configure):
    name = model.name.partition("/")[2]
    price = f'[providers.openai-chat.models."{name}"]\nprice = {{ input = 3, output = 15 }}'
    configure(f'model = "{model.name}"\nbase_url = "{model.url}"\n{price}')
    model.script(call("write", path="a", content="a"), say("Done."))
    form = {"text": "go", "cwd": str(project), "until": "test -e a"}
    for number, cap in enumerate(["0", "-1", "1,000", "nan"]):
        body = form | {"key": f"refused-{number}", "max_cost": cap}
        assert (await daemon.ask("POST", "/web/sessions", body))[0] == 400
    went = await daemon.post("/web/sessions", key="accepted", max_cost="$2,5", **form)
    await daemon.reaches("completed", id := went["go"].rpartition("/")[2])
    assert (await daemon.get(f"/api/sessions/{id}/work"))["state"] == "verified"
    async with daemon.http.get(f"/api/sessions/{id}/events?follow=false") as events:
        assert '"cost_usd":2.5' in await events.text()


def test_a_name_in_backticks_becomes_code_and_all_else_stays_text():
    with_code = _environment().filters["with_code"]
    assert with_code("Set `a<b` <i>") == "Set <code>a&lt;b</code> &lt;i&gt;"
