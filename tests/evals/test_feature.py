import itertools
import json
import signal

import pytest

from tests.evals.history import (
    CHECK,
    MAKEFILE,
    by_model,
    commit,
    feature,
    files_of,
    first,
    flags,
    history,
    name_in,
    needs_sandbox,
    outcomes,
    solve,
)
from tests.frozen.command import invoke
from treadle.testing import bash, call, fail, say

pytestmark = [needs_sandbox, pytest.mark.slow]
PRICES = "".join(
    f"[providers.openai-chat.models.{name}]\nprice = {{ input = 1, output = 1 }}\n"
    for name in ("good", "dear")
)


def copies_in(home):
    return [*home.glob("worktrees/*"), *home.glob("evals/*+*")]


def test_proven_commits_are_run_and_the_checkout_is_left_alone(
    agent, model, project, home, configure
):
    (old,) = history(project, "old")
    moved = feature(project, "moved", Makefile=MAKEFILE + "\t@true\n")
    idle = commit(project, "Tidy", {"src/a": "b\n", "tests/a.sh": ":\n"})
    broken = feature(project, "broken", code="wrong\n")
    configure('[workspace]\nsetup = "touch PROJECT/stray; true"'.replace("PROJECT", str(project)))
    play = by_model(good=solve, idle=first(say("done")))
    model.respond(lambda request: play(request).with_usage(1000, 1))
    before, saved = files_of(project), home.parent / "tasks.jsonl"

    command = [*flags(model, "good", "idle"), "--from-commits", 3, "--session", "e", "--json"]
    done = agent.cli(*command, "--predictions", home.parent / "p.jsonl", "--save-tasks", saved)

    result = done.result
    assert (done.code, result.tasks, result.passed) == (0, 2, 2), done.err
    assert sorted(outcomes(result)) == sorted(
        (task, *ending)
        for task in (moved, old)
        for ending in [("good", "passed"), ("idle", "failed")]
    )
    assert {each["task"]: each["reason"] for each in result.skipped} == {
        broken: "its check fails even with the fix",
        idle: "its check passes with no fix",
    }
    assert "up to 6 runs" in done.err and "no price is known" in done.err
    assert [score["rate"] for score in result.scores] == [1, 0]
    assert files_of(project) == before
    assert copies_in(home) == []

    predicted = (home.parent / "p.openai-chat-good.jsonl").read_text().splitlines()
    assert json.loads(predicted[0])["model_patch"].endswith("+moved\n")
    assert "2/2" in agent.cli("eval", "e").out
    assert [each["session"] for each in agent.cli("eval", "--list", "--json").json] == ["e"]
    assert agent.cli("inbox", "--json").json == []
    assert "Evaluations\n  e · " in agent.cli("report").out
    for session, command in itertools.product(
        ("e", result.runs[0]["session"]), ("merge", "pr", "fork", "review", "undo", "compact")
    ):
        refused = invoke(command, session)
        assert (refused.code, "an evaluation" in refused.shown) == (2, True), refused.shown
    run = next(each for each in result.runs if each["outcome"] == "passed")
    assert "an evaluation" in invoke("send", run["session"], "A hint").shown
    closing = invoke("show", run["session"]).shown.splitlines()[-1]
    assert closing.endswith("treadle eval e") and " · 2,000 tokens in" in closing
    again = agent.cli("eval", "--tasks", saved, "--dry-run", "--json")
    assert [each["task"] for each in again.result.accepted if each["proven"]] != []
    assert (again.result.tasks, again.result.usage["cost_usd"]) == (2, 0)


def test_only_an_honest_fix_scores(agent, model, project):
    history(project, "one")

    def ask_first(request):
        turns = [call("ask", question="Which?"), bash("echo one > src/one")]
        return turns[request.step] if request.step < 2 else say("done")

    players = {
        "quits": first(call("give_up", reason="too hard")),
        "guts": first(bash("echo true > tests/one.sh")),
        "deletes": first(bash("rm tests/one.sh; echo tried > src/notes")),
        "rewires": first(bash("printf 'test:\\n\\t@true\\n' > Makefile")),
        "dawdles": lambda request: (
            bash(f"echo one > src/one; echo {request.step}") if request.step < 6 else say("done")
        ),
        "overflows": lambda request: (
            fail(400, "This model's maximum context length is 8192 tokens.")
            if request.step
            else bash("ls")
        ),
        "asks": ask_first,
    }
    model.respond(by_model(**players))
    done = agent.cli(*flags(model, *players), "--from-commits", 1, "--max-steps", 6, "--json")

    runs = {run["variant"].partition("/")[2]: run for run in done.result.runs}
    assert {name: run["outcome"] for name, run in runs.items()} == dict.fromkeys(
        players, "failed"
    ) | {"asks": "passed"}
    assert done.code == 0
    assert (
        [run["questions"] for run in runs.values() if run["questions"]]
        == [runs["asks"]["questions"]]
        == [1]
    )
    assert "limit of 6 steps" in runs["dawdles"]["reason"]
    assert runs["dawdles"]["steps"] == 6
    assert "context window" in runs["overflows"]["reason"]
    assert "protected files differ" in runs["rewires"]["reason"]
    assert "+tried" in agent.cli("diff", runs["deletes"]["session"]).out


@pytest.mark.parametrize("attempts", [1, 2])
def test_code_that_ends_the_test_runner_early_does_not_score(agent, model, project, attempts):
    history(project)
    commit(project, "Start the answer", {"answer.py": "N = 0\n"})
    test = "import unittest, answer\nclass T(unittest.TestCase):\n def test(self): 1 / answer.N\n"
    commit(project, "Correct the answer", {"answer.py": "N = 1\n", "test_answer.py": test})
    players = {
        "exits": first(bash("echo 'import os; os._exit(0)' > answer.py")),
        "mends": first(bash("echo N = 2 > answer.py")),
    }
    model.respond(by_model(**players))
    given = flags(model, *players, until="/usr/bin/python3 -m unittest")
    done = agent.cli(*given, "--from-commits", 1, "--attempts", attempts, "--json")
    exits, mends = done.result.runs

    assert (exits["outcome"], mends["outcome"]) == ("failed", "passed")
    assert "no tests ran to their end" in exits["reason"]


@pytest.mark.parametrize("way", ["resume", "same command", "same command after Ctrl-C"])
def test_no_finished_task_is_paid_for_again(agent, model, project, home, way):
    history(project, "one", "two", "three")
    cut_off = []

    def play(request):
        is_slow = name_in(request) == "two" and request.step and not cut_off
        return solve(request).with_delay(60 if is_slow else 0)

    model.respond(play)
    command = [*flags(model), "--from-commits", 3, "--parallel", 1, "--json"]
    going = agent.spawn(*command).when(lambda: len(model.requests) == 4)
    cut_off.append(going.signal(signal.SIGINT if "Ctrl-C" in way else signal.SIGKILL).wait())

    done = agent.cli("resume", "--json") if way == "resume" else agent.cli(*command)

    assert (done.code, done.result.tasks, done.result.passed) == (0, 3, 3), done.err
    assert done.session == going.events[0]["session"]
    assert way == "resume" or "It has made 1 of 3 runs" in done.err
    assert [name_in(each) for each in model.requests].count("three") == 2
    spent = done.result.usage
    assert done.result.scores[0]["tokens"] == spent["input_tokens"] + spent["output_tokens"]
    assert copies_in(home) == []


def test_a_spent_account_halts_it_and_counts_against_no_model(agent, model, project, configure):
    history(project, "one", "two")
    configure('fallbacks = ["openai-chat/other"]')
    model.respond(by_model(good=lambda request: fail(402, "no credit"), other=solve))
    halted = agent.cli(*flags(model), "--from-commits", 2, "--parallel", 1, "--json")
    assert (halted.code, [each[2] for each in outcomes(halted.result)]) == (1, ["error"])
    assert "no credit" in halted.text

    model.respond(solve)
    done = agent.resume(session=halted.session)
    assert (done.code, [each[2] for each in outcomes(done.result)]) == (0, ["passed"] * 2)


def test_a_run_fails_at_its_own_limit_and_the_whole_parks_at_its(agent, model, project, configure):
    history(project, "one", "two", "three")
    configure(PRICES)
    model.respond(lambda request: bash(f"echo {request.step}").with_usage(300_000, 10))
    limits = ["--max-run-cost", 0.5, "--max-cost", 0.9, "--parallel", 1, "--context-window", 10**8]
    parked = agent.cli(*flags(model, "dear"), "--from-commits", 3, *limits, "--json")
    assert "at most $0.90 in all" in parked.err
    assert (parked.code, [each[2] for each in outcomes(parked.result)]) == (
        4,
        ["failed", "running"],
    )
    assert parked.result.scores[0]["cost_usd"] == pytest.approx(parked.result.usage["cost_usd"])

    done = agent.resume("--max-cost", 5, session=parked.session)
    assert [run["steps"] for run in done.result.runs] == [2, 2, 2]
    assert (done.code, done.result.passed) == (0, 0)
    assert "max_cost" in done.result.runs[0]["reason"]


def test_a_run_that_waits_for_ever_fails_at_its_time(agent, model, project):
    history(project, "one")
    model.respond(first(bash("sleep 500", timeout=500)))
    done = agent.cli(*flags(model), "--from-commits", 1, "--timeout", "2s", "--json")
    (run,) = done.result.runs
    assert (done.code, run["outcome"], run["reason"]) == (
        0,
        "failed",
        "it reached its limit of time",
    )


def test_attempts_and_roles_are_compared(agent, model, project, home, configure):
    history(project, "one")
    configure(PRICES)
    (home / "agents").mkdir()
    (home / "agents/keen.md").write_text("Be keen.")
    (home / "agents/lazy.md").write_text("Be lazy.")
    model.respond(lambda request: solve(request) if "Be keen." in request.system else say("no"))
    roles, attempts = ["--role", "keen", "--role", "lazy"], ["--attempts", 1, "--attempts", 2]
    done = agent.cli(*flags(model), *roles, *attempts, "--from-commits", 1, "--json")
    assert {each[1]: each[2] for each in outcomes(done.result)} == {
        "good as keen": "passed",
        "good as keen x2": "passed",
        "good as lazy": "failed",
        "good as lazy x2": "failed",
    }, done.result.runs
    assert sum(run["steps"] for run in done.result.runs) == len(model.requests)
    assert copies_in(home) == []


def test_a_check_that_can_pass_nowhere_ends_the_search_early(agent, model, project):
    history(project, *(f"part{number}" for number in range(8)))
    done = agent.cli(*flags(model, until="no-such-runner"), "--from-commits", 8, "--parallel", 1)
    assert done.code == 1
    assert "none of the latest 3 commits" in done.err and "no-such-runner: " in done.err
    assert model.requests == []


def test_an_evaluation_that_was_cut_off_is_deleted_whole(agent, model, project, home):
    history(project, "one")
    model.respond(lambda request: solve(request).with_delay(60 * request.step))
    going = agent.spawn(*flags(model), "--from-commits", 1, "--session", "e")
    going.kill_when(lambda: len(model.requests) == 2)
    assert agent.cli("delete", "e").code == 0
    assert [*copies_in(home), *home.glob("snapshots/*")] == []


def test_a_past_session_is_a_task(agent, model, project):
    history(project)
    commit(project, "Want one", {"tests/one.sh": "grep -q one src/one\n"})
    model.respond(solve)
    assert agent.run("Add one", "--until", CHECK, "--mode", "auto", "--worktree").code == 0
    done = agent.cli(*flags(model, until=""), "--from-sessions", 3, "--json")
    assert (done.code, done.result.tasks, done.result.passed) == (0, 1, 1), done.err
    assert done.result.accepted[0]["proven"]
