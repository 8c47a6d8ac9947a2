"""Under kill -9: a diamond with every kind of setback, and a team that talks."""

import random
import signal
from collections import Counter

import pytest

from tests.crash.harness import Forked
from tests.teams.scene import Team, files, git, make_repository, plan, seat_of, step
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow
TREE = {"a.txt": "good", "c.txt": "tidy", "d.txt": "b and c", "shared.txt": "b and c"}


def diamond(model, effects):
    def once(name, command):
        return f"echo {name} >> {effects}; {command}"

    team = Team(model)
    team.steps = [
        step("a", check=once("check-$(cat a.txt)", "grep good a.txt")),
        step("b", "a"),
        step("c", "a"),
        step("ok", "b", "c", gate=True),
        step("d", "ok"),
    ]
    # Step c starts beside b, and hands in once b is merged, so the conflict is always c's.
    after_b = "until git show treadle/s:shared.txt | grep -qx b; do sleep 0.05; done"
    after_c = f"until grep -qx c1 {effects}; do sleep 0.05; done"
    work = {
        "a": ["echo bad > a.txt", "echo good > a.txt"],
        "b": [f"{after_c}; echo b > shared.txt"],
        "c": [
            f"{after_b}; echo c > shared.txt; echo sloppy > c.txt",
            "echo tidy > c.txt",
            "grep '^<<<<<<<' shared.txt && echo b and c > shared.txt",
        ],
        "d": ["cp shared.txt d.txt"],
    }
    team.work = {
        id: [bash(once(f"{id}{n}", command)) for n, command in enumerate(commands, 1)]
        for id, commands in work.items()
    }
    team.review = lambda request: call("verdict", passed="+sloppy" not in request.first)
    return once("until", "test -e d.txt")


def test_a_task_killed_again_and_again_ends_the_same(model, tmp_path):
    effects, chance, kills = tmp_path / "effects", random.Random(2), 0
    with Forked(model, tmp_path) as agent:
        make_repository(agent.project)
        flags = ["-m", model.name, "--base-url", model.url, "--mode", "full", "--session", "s"]
        start = ["team", "run", *flags, "--until", diamond(model, effects), "--json", "the goal"]
        for _ in range(500):
            stored = agent.cli("sessions", "--json").json
            agent.die_at = chance.randrange(40)
            process = agent.resume() if stored else agent.cli(*start)
            if process.code == 3:
                assert [question["text"] for question in process.questions] == ["Gate ok: <do ok>"]
                agent.cli("answer", "s", "allow")
            elif process.code != -signal.SIGKILL:
                break
            kills += process.code == -signal.SIGKILL

        print(f"{kills} kills")
        assert (process.status, process.text) == ("completed", "The report.")
        assert kills >= 10
        assert files(agent.project) == TREE
        ran = ["a1", "a2", "b1", "c1", "c2", "c3", "d1", "check-bad", "check-good"]
        # Before the planner's first turn, and on the combined result.
        ran += ["until", "until"]
        assert Counter(effects.read_text().split()) == Counter(ran)
        moves = git(agent.project, "reflog", "show", "--format=%gs", "treadle/s").splitlines()
        assert sum(move.startswith("merge ") for move in moves) == 4
        assert git(agent.project, "status", "--porcelain") == "" == "".join(model.refusals)
        assert git(agent.project, "branch", "--list", "*+worker*") == ""
        assert "+worker" not in git(agent.project, "worktree", "list")
        shown = agent.cli("team", "show", "s").out
        assert "✓ c ← a" in shown and "done (3 attempts)" in shown


def talkative(request):
    """Step b asks the planner, asks a, which has finished, posts, and saves a note."""
    if (seat := seat_of(request)) == "planner":
        steps = plan(step("a", review=False), step("b", "a", review=False))
        return steps if request.step == 0 else say("Use tabs.")
    turns = [
        call("room", action="ask", to="planner", text="Tabs?"),
        call("room", action="ask", to="a", text="Why?"),
        call("room", action="post", text="Done."),
        call("vault_write", path="Lessons/tabs.md", content="Tabs.\n"),
    ]
    return turns[request.step] if seat == "b" and request.step < len(turns) else say("Because.")


def test_no_kill_loses_or_repeats_a_post_or_a_note(model, tmp_path):
    chance, kills = random.Random(1), 0
    (vault := tmp_path / "vault").mkdir()
    make_repository(vault)
    model.respond(talkative)
    with Forked(model, tmp_path) as agent:
        make_repository(agent.project)
        agent.home.mkdir(exist_ok=True)
        (agent.home / "config.toml").write_text(f'[vault]\npath = "{vault}"\nwrite = ["Lessons"]')
        flags = ["-m", model.name, "--base-url", model.url, "--mode", "full", "--session", "s"]
        while True:
            stored = agent.cli("sessions", "--json").json
            agent.die_at = chance.randrange(30)
            done = agent.resume() if stored else agent.cli("team", "run", *flags, "--json", "go")
            if done.code != -signal.SIGKILL:
                break
            kills += 1
        assert done.status == "completed" and kills >= 5
        posts = [post["text"] for post in agent.cli("team", "room", "s", "--json").json]
    assert posts == ["Tabs?", "Use tabs.", "Why?", "Because.", "Done."]
    heard = [request for request in model.requests if seat_of(request) == "b"][-1].text
    assert heard.count("> Use tabs.") == heard.count("> Because.") == 1
    assert git(vault, "log", "--format=%s").splitlines() == ["Save Lessons/tabs.md", "first"]


def test_the_demo_keeps_its_claims(agent):
    shown = agent.cli("demo", "team")
    assert shown.code == 0, shown.out
    for scene in ("failed: exit", "did not pass", "merge conflict", "Gate prices", "kill -9"):
        assert scene in shown.out
