import pytest

from tests.teams.scene import step
from tests.transcript.test_renderers import RENDERERS
from treadle.core import events as ev
from treadle.store import log
from treadle.transcript.projection import outcome


@pytest.mark.slow
async def test_every_front_end_shows_the_closing_report_once(team, task, runner, agent):
    team.steps = [step("a", review=False)]
    assert (await task(mode="auto")).text == "The report."
    for command in (["show"], ["team", "show"], ["replay"]):
        assert agent.cli(*command, "s").out.count("The report.") == 1
    records = await runner._runtime.db.read(log.read, "s")
    for renderer in RENDERERS:
        assert "The report." in renderer(records)
    (ended,) = (record.event for record in records if isinstance(record.event, ev.RunEnded))
    assert outcome(ended).message == "The report."
