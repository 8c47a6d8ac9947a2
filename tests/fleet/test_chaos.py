"""Sessions finish while workers are killed and frozen and both servers restart.

FLEET_SESSIONS=200 gives the full size. With -s, it prints its figures. The benchmark holds
take-over to its target.
"""

import asyncio
import itertools
import os
import re
import signal
import time

import pytest

from tests.fleet.rig import Fleet, soon
from tests.servers import PostgresServer
from treadle.sessions import steer
from treadle.store import log, questions, sessions
from treadle.testing import bash, say

SESSIONS = int(os.environ.get("FLEET_SESSIONS", 24))
STEPS = 2


class Watch:
    """Copies every event as it appears, and answers unknown outcomes from the record of effects."""

    def __init__(self, runtime, effects):
        self.runtime, self.effects = runtime, effects
        self.seen, self.finished, self.answers = {}, {}, []

    async def keep_watching(self):
        db = self.runtime.db
        while len(self.finished) < SESSIONS:
            for row in await db.read(sessions.roots):
                seen = self.seen.setdefault(row.id, [])
                if row.seq > len(seen):
                    seen += await db.read(log.read, row.id, len(seen))
                if row.finished:
                    self.finished[row.id] = row
                elif row.status == "waiting":
                    await self._answer(row.id)
            await asyncio.sleep(0.5)

    async def _answer(self, id):
        for asked in await self.runtime.db.read(questions.open_under, id):
            assert asked.question.kind == "unknown-outcome"
            (effect,) = re.findall(r"echo (\S+) >>", asked.question.text)
            answer = "done" if effect in self.effects.read_text().split() else "not-done"
            await steer.answer(self.runtime, id, answer, asked.question.id)
            self.answers.append((effect, answer))

    async def take_over(self, workers, number):
        """Signals a worker that has sessions. Returns its home, and how long until all went on."""

        def held(tx, home):
            rows = sessions.select(tx, "WHERE holder IS NOT NULL AND status = 'running'")
            return [row.id for row in rows if f"/{home}/worktrees/" in row.settings.cwd]

        for home in itertools.cycle(workers):
            if await self.runtime.db.read(held, home):
                break
            await asyncio.sleep(0.2)
        began = time.time()
        workers[home].signal(number)
        ids = await self.runtime.db.read(held, home)

        def resumed(id):
            times = (r.at for r in self.seen.get(id, ()) if r.type in ("resumed", "run_ended"))
            return next((at for at in times if at > began), None)

        while not all(resumed(id) or id in self.finished for id in ids):
            await asyncio.sleep(0.2)
        return home, max(((resumed(id) or began) - began for id in ids), default=0)


@pytest.mark.fleet
@pytest.mark.timeout(1200)
async def test_no_event_is_lost_and_no_effect_repeats(tmp_path, temporal, model):
    effects, last_step = tmp_path / "effects", tmp_path / "last-step"
    effects.touch()

    def reply(request):
        # The last few sessions are still at work for every fault, whatever the machine's speed.
        is_late = int(request.first[1:]) >= SESSIONS - 9
        if request.step == STEPS:
            # A take-over ends their wait for a command, but not this one.
            while is_late and not last_step.exists():
                time.sleep(0.2)
            return say("done").with_delay(0.5)
        effect = f"{request.first}.{request.step}"
        command = f"echo {effect} >> {effects}; echo made > file{request.step}; sleep 1"
        if is_late and request.step == STEPS - 1:
            command += f"; until [ -e {last_step} ]; do sleep 0.2; done"
        return bash(command).with_delay(0.5)

    model.respond(reply)
    began = time.monotonic()
    with PostgresServer() as postgres, Fleet(tmp_path, postgres.url(), temporal) as fleet:
        async with fleet.runtime() as runtime, asyncio.TaskGroup() as tasks:
            for number in range(SESSIONS):
                await fleet.submit(runtime, model, f"s{number}", f"s{number}")
            workers = {home: fleet.worker(home, "--capacity", "6", wait=False) for home in "abc"}
            watch = Watch(runtime, effects)
            watching = tasks.create_task(watch.keep_watching())
            try:
                await soon(lambda: all('"working"' in each.err for each in workers.values()))
                await soon(lambda: len(watch.finished) >= SESSIONS // 8, "a steady state")
                home, killed = await watch.take_over(workers, signal.SIGKILL)
                workers[home] = await asyncio.to_thread(fleet.worker, home, "--capacity", "6")
                home, frozen = await watch.take_over(workers, signal.SIGSTOP)
                workers[home].signal(signal.SIGCONT)
                await asyncio.to_thread(postgres.restart, "immediate")
                await asyncio.to_thread(temporal.restart)
                assert len(watch.finished) < SESSIONS
            finally:
                last_step.touch()
            await watching
            logs = {id: await runtime.db.read(log.read, id) for id in watch.seen}

        print(
            f"\n{SESSIONS} sessions in {time.monotonic() - began:.0f} s; take-over {killed:.1f} s "
            f"after a kill and {frozen:.1f} s after a freeze; {len(watch.answers)} questions"
        )
        assert {(row.status, row.text) for row in watch.finished.values()} == {
            ("completed", "done")
        }
        assert logs == watch.seen
        happened = effects.read_text().split()
        assert len(happened) == len(set(happened))
        asked = dict(watch.answers)
        for id in logs:
            for step in range(STEPS):
                if asked.get(f"{id}.{step}") != "not-done":
                    assert f"{id}.{step}" in happened
                if f"{id}.{step}" not in asked:
                    assert fleet.file(id, f"file{step}") == "made"
