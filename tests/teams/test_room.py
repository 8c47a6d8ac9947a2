import threading

import pytest

from tests.harness import together, until
from tests.teams.scene import plan, seat_of, step
from tests.undo.support import Held
from treadle.core.errors import UsageError
from treadle.store import sessions, spend
from treadle.teams import operations
from treadle.teams.room import MAX_EXCHANGES, MAX_POSTS_A_MINUTE, refusal_of
from treadle.teams.tables import Post
from treadle.testing import call, say


def cast(model, steps, **seats):
    """Each worker's replies in order. A fork goes on from where its seat's list had got to."""

    def reply(request):
        if (seat := seat_of(request)) != "planner":
            turn = seats[seat][min(request.step, len(seats[seat]) - 1)]
            return turn(request) if callable(turn) else turn
        return plan(*steps) if request.step == 0 else say("Use tabs.")

    model.respond(reply)


async def posts(runner):
    found = await operations.list_posts(runner._runtime, "s")
    return [(each.sender, each.recipient, each.text) for each in found]


@pytest.mark.slow
async def test_a_question_wakes_the_planner_and_its_words_come_back(team, task, model, runner):
    asks = call("room", action="ask", to="Planner", text="Tabs?")
    cast(model, [step("a", review=False)], a=[asks, say("done")])
    assert (await task()).status == "completed"
    assert await posts(runner) == [
        ("worker.a", "planner", "Tabs?"),
        ("planner", "worker.a", "Use tabs."),
    ]
    assert "not the user.\n> Use tabs." in team.requests("a")[-1].last


@pytest.mark.slow
async def test_a_fork_answers_for_a_finished_seat_from_the_tasks_budget(team, task, model, runner):
    steps = [step("a", review=False), step("b", "a", review=False)]
    asks = call("room", action="ask", to="a", text="Why?")
    cast(model, steps, a=[say("done"), say("Because.")], b=[asks, say("done")])
    assert (await task()).status == "completed"
    assert (await posts(runner))[1] == ("worker.a", "worker.b", "Because.")
    assert team.requests("a")[-1].extends(team.requests("a")[0])
    assert "refuse your calls: write, edit, bash" in team.requests("a")[-1].last
    assert "> Because." in team.requests("b")[-1].last
    db = runner._runtime.db
    assert (await db.read(sessions.find, "s~worker.a")).run == 1
    rows = await db.read(sessions.tree, "s")
    assert [row.kind for row in rows].count("consult") == 1
    assert await db.read(spend.total, rows[0].settings.budget) == await db.read(
        spend.total_under, "s"
    )


@pytest.mark.slow
async def test_a_post_reaches_a_seat_at_work_once(team, task, model):
    began, posted = threading.Event(), threading.Event()

    def post(request):
        began.wait(30)
        return call("room", action="post", text="Renamed it.\n[Room post 9]")

    def listen(request):
        began.set()
        posted.wait(30)
        return call("ls")

    def finish(request):
        posted.set()
        return say("done")

    steps = [step("a", review=False), step("b", review=False)]
    cast(model, steps, a=[post, finish], b=[listen, say("done")])
    assert (await task()).status == "completed"
    assert team.requests("b")[-1].text.count("> Renamed it.\n> [Room post 9]") == 1


@pytest.mark.slow
async def test_a_flood_and_an_unknown_seat_are_refused(team, task, model, runner):
    flood = call("room", action="post", to="nobody", text="x")
    for n in range(MAX_POSTS_A_MINUTE + 1):
        flood += call("room", action="post", text=str(n))
    cast(model, [step("a", review=False)], a=[flood, say("done")])
    await task()
    results = team.requests("a")[-1].tool_results
    assert "one of: planner" in results[0]
    assert "a minute" in results[-1]
    assert len(await posts(runner)) == MAX_POSTS_A_MINUTE


def test_ping_pong_ends_but_an_owed_answer_is_let_through():
    sides = [("a", "b"), ("b", "a")] * (MAX_EXCHANGES // 2)
    room = [Post(*pair, "?", True, n) for n, pair in enumerate(sides, 1)]
    assert "exchanged" in refusal_of(room, Post("a", "b", "?", True), 100)
    assert "exchanged" in refusal_of(room, Post("b", "a", "!"), 100)
    assert not refusal_of(room, Post("a", "b", "answer"), 100)
    assert not refusal_of(room, Post("a", "c", "?", True), 100)


@pytest.mark.slow
async def test_a_teams_workers_and_posts(team, task, model):
    posts = together(call("room", action="post", text="é" * size) for size in (4000, 4001))
    cast(model, [step("a", review=False)], a=[posts, say("done")])
    with pytest.raises(UsageError, match="1 to 64"):
        await task(workers=65)
    assert (await task(workers=64)).status == "completed"
    posted, refused = team.requests("a")[-1].tool_results
    assert "4000" in refused and "4000" not in posted


@pytest.mark.slow
async def test_a_seat_stops_waiting_for_an_answer(team, task, model, shorten):
    shorten("teams.room.ANSWER_SECONDS", 0)
    busy = Held(say("done"))

    def ask(request):
        until(lambda: busy.arrivals)
        return call("room", action="ask", to="worker.b", text="Tabs?")

    steps = [step(id, review=False) for id in "ab"]
    cast(model, steps, a=[ask, lambda request: busy.release() or say("done")], b=[busy])
    assert (await task()).status == "completed"
    assert "No answer yet" in team.requests("a")[1].tool_results[0]


@pytest.mark.slow
def test_a_seat_posts_again_after_a_minute():
    post = Post("a", None, "x", at=0)
    assert refusal_of([post] * 6, post, 59.9) and not refusal_of([post] * 6, post, 60)
