"""What scripts rely on: exit codes, the two output streams, and signals."""

import os
import signal
from contextlib import suppress
from functools import partial

import pytest

from tests.crash.harness import Forked
from tests.harness import until
from tests.workspace.support import commit, write
from treadle.cli.progress import spent
from treadle.core.content import Usage
from treadle.testing import ScriptedModel, bash, call, fail, say

GATED = "touch began; until [ -e gate ]; do sleep 0.02; done; echo ran | tee -a effects"


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent
    assert model.refusals == []


def plainly(agent, *arguments, **options):
    model = ["--model", agent.model.name, "--base-url", agent.model.url]
    return agent.cli("run", *model, "--mode", "full", *arguments, **options)


@pytest.mark.slow
def test_a_long_prompt_is_cut_with_a_count_of_the_rest(agent, model):
    model.script(say("ok"))
    process = agent.cli("run", "1\n2\n3\n4\n5", "-m", model.name, "--base-url", model.url)
    assert "4\n… 1 more line\n" in process.err


@pytest.mark.slow
def test_a_failed_check_shows_the_end_of_its_output(agent, model):
    model.script(say("done"), bash("touch made"), say("done"))
    process = plainly(agent, "go", "--no-preflight", "--until", "seq 101 120; test -e made")
    assert " more lines\n118\n119\n120\n" in process.err


@pytest.mark.slow
def test_the_answer_goes_to_stdout_and_plain_progress_to_stderr(agent, model):
    noisy = bash(r"printf '\033[31mred\033[0m \033]0;title\007'")
    model.script(say("Looking\x1b[2J") + noisy, say("the answer").with_usage(1000, 5, 500))
    done = plainly(agent, "--session", "s", "go")
    assert (done.code, done.out) == (0, "the answer\n")
    assert "• bash printf" in done.err and "% cached" in done.err
    assert "\x1b" not in done.err + agent.cli("show", "s").out


def test_what_claude_says_between_calls_is_shown(agent, model):
    model.script(say("The bug is in the parser.") + call("ls"), say("done"))
    done = agent.cli("run", "go", "-m", "anthropic/claude-sonnet-5-5", "--base-url", model.url)
    assert "The bug is in the parser.\n• ls" in done.err and done.out == "done\n"


def test_json_is_one_object_a_line_and_last_the_result(agent, model):
    model.script(call("ls").with_usage(10, 1), say("done").with_usage(20, 2, 5))
    done = agent.run("go")
    assert all(event["type"] and event["session"] == "s" for event in done.events)
    expected = {"input_tokens": 30, "cached_tokens": 5, "output_tokens": 3, "cost_usd": None}
    assert done.usage.items() >= expected.items()
    assert agent.log() == [event for event in done.events if event.get("seq")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turn", "flags", "code", "status"),
    [
        (say("done"), [], 0, "completed"),
        (call("give_up", reason="no"), [], 1, "failed"),
        (bash("true"), ["--mode", "ask"], 3, "waiting"),
        (call("ls"), ["--max-steps", 1], 4, "limit"),
    ],
)
def test_resume_repeats_a_result_and_calls_no_model(agent, model, turn, flags, code, status):
    model.script(turn)
    first, again = agent.run("go", *flags), agent.resume()
    assert (first.code, again.code, first.status) == (code, code, status)
    assert (again.text, again.usage, len(model.requests)) == (first.text, first.usage, 1)
    assert agent.cli("sessions", "--json").json[0]["status"] == status


@pytest.mark.parametrize(
    ("turn", "way_on"),
    [(fail(401), "resume s"), (call("give_up", reason="no"), "run --session s")],
)
def test_a_failure_names_the_command_that_goes_on(agent, model, turn, way_on):
    model.script(turn)
    failed = plainly(agent, "--session", "s", "go")
    assert (failed.code, failed.out) == (1, "")
    assert f"go on with: treadle {way_on}" in failed.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "go"], "ANTHROPIC_API_KEY"),
        (["run", ""], "empty"),
        (["run", "-c", "go"], "no session in"),
        (["run", "-c", "--session", "s", "go"], "one of them"),
        (["run", "-C", "nowhere", "go"], "nowhere"),
        (["run", "--max-steps", "0", "go"], "--max-steps"),
        (["resume"], "no session"),
        (["show", "nobody"], "no session"),
    ],
)
def test_wrong_usage_exits_2_and_says_why(agent, arguments, said):
    refused = agent.cli(*arguments)
    assert (refused.code, refused.out) == (2, "")
    assert said in refused.err


def test_a_prompt_can_come_from_standard_input(agent, model):
    model.script(say("done"))
    agent.run("-", stdin="\ufeffcafé".encode())
    assert model.requests[0].first == "café"


def test_sessions_are_continued_by_name_or_directory_and_found_by_prefix(agent, model):
    model.script(say("one"), say("two"))
    assert [agent.run("go", "--session", name).text for name in ("release", "rel")] == ["one"] * 2
    assert plainly(agent, "-c", "again").out == "two\n"
    assert [row["id"] for row in agent.cli("sessions", "--json").json] == ["rel", "release"]
    assert [agent.resume(session=name).text for name in ("rel", "rele")] == ["two", "one"]
    assert agent.resume(session="r").code == 2


def test_an_unfinished_run_is_answered_once_and_resumed(agent, model):
    model.script(bash("echo ran >> effects"), say("done"))
    (question,) = agent.run("go", "--mode", "ask").questions
    refused = agent.run("something else")
    assert refused.code == 2 and "treadle resume" in refused.err and "treadle stop" in refused.err
    answer = ("answer", "s", "allow", "--question", question["id"])
    assert [agent.cli(*answer).code for _ in range(2)] == [0, 2]
    assert agent.cli("resume").out == "done\n"


def test_a_held_session_can_be_followed_and_not_resumed(agent, model):
    model.script(bash(GATED), say("done"))
    running = agent.start("go").when(exists="began")
    assert agent.resume().code == 2
    assert agent.cli("sessions", "--json").json[0]["status"] == "running"
    assert "show s --follow" in agent.cli("show", "s").out
    follower = agent.spawn("show", "s", "--json", "--follow")
    follower.when(lambda: "intent" in follower.out)
    agent.write("gate", "")
    assert follower.wait().events == [event for event in running.wait().events if event.get("seq")]


def test_ctrl_c_in_the_second_of_three_calls_gives_each_one_result(agent, model):
    model.script(bash("echo first") + bash(GATED) + bash("touch never"), say("next"))
    stopped = agent.start("go").when(exists="began").signal(signal.SIGINT).wait()
    assert (stopped.code, stopped.status, stopped.err) == (130, "stopped", "")
    assert agent.resume().code == 130
    agent.write("gate", "")
    assert agent.run("go on").text == "next"
    first, second, third = model.requests[-1].tool_results
    assert first == "first\n" and "stopped" in second and "did not run" in third
    assert {path.name for path in agent.project.iterdir()} == {"began", "gate"}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_only_let_go(agent, model, number):
    model.script(bash(GATED), say("done"))
    left = agent.start("go").when(exists="began").signal(number).wait()
    assert (left.code, left.status) == (128 + number, "interrupted")
    agent.write("gate", "")
    assert agent.resume().text == "done"
    assert model.last_tool_result == agent.read("effects") == "ran\n"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_output_that_cannot_be_written_is_an_error_and_loses_nothing(agent, model, flags):
    model.script(say("done"))
    program = agent.write(
        "full.py",
        "import os; from treadle.cli.main import main\n"
        "os.dup2(os.open(os.devnull, os.O_RDONLY), 1); main()",
    )
    settings = ["--model", model.name, "--base-url", model.url, "--session", "s"]
    failed = agent.cli(program, "run", *settings, *flags, "go")
    assert failed.code == 1 and "error: " in failed.err
    assert agent.resume().text == "done"


@pytest.mark.slow
def test_the_demo_checks_itself(agent):
    demo = agent.cli("demo")
    assert demo.code == 0 and "ok     the command ran once" in demo.out


AT_A_TERMINAL = """
import os, sys
from treadle.cli.main import main

os.login_tty(os.open(sys.argv.pop(1), os.O_RDWR))
sys.stderr = open(2, "w", closefd=False)
main()
"""


def test_a_person_at_a_terminal_approves_answers_and_presses_ctrl_c(agent, model):
    asks = call("ask", question="Which?", options=["red", "blue"])
    model.script(bash("touch allowed # \x1b[2K"), asks, bash("touch never"))
    keyboard, terminal = os.openpty()
    os.set_blocking(keyboard, False)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(keyboard, 65_536))
        return text in screen

    settings = ["--model", model.name, "--base-url", model.url, "--mode", "ask"]
    program = agent.write("terminal.py", AT_A_TERMINAL)
    process = agent.spawn(program, os.ttyname(terminal), "run", *settings, "go")
    for prompt, keys in [(b"deny] ", b"y\n"), (b"answer] ", b"2\n"), (b"deny] ", b"\x03")]:
        process.when(partial(shows, prompt))
        assert b"\x1b[2K" not in screen
        screen.clear()
        os.write(keyboard, keys)
    until(lambda: shows(b"go on with"))
    assert process.wait().code == 130 and b"\nstopping" in screen.replace(b"\x1b[2m", b"")
    assert model.last_tool_result == "blue"
    assert (agent.project / "allowed").exists() and not (agent.project / "never").exists()
    os.close(keyboard)
    os.close(terminal)


def test_a_raised_limit_is_not_shown_as_an_answer(agent, model):
    model.script(bash("true"), say("done"))
    agent.run("go", "--max-steps", 1)
    shown = agent.cli("resume", "s", "--max-steps", 2).err
    assert "resumed" in shown and "retry" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run"], ["run", "--attempts=2"], ["team", "run"]], ids=str)
def test_a_run_goes_on_at_a_server_that_has_moved(agent, model, command):
    def reply(request, work):
        if "plan" in request.tools and not request.step:
            return call("plan", steps=[{"id": "one", "task": "Do it.", "review": False}])
        return say("Done.") if request.step else work

    commit(agent.project, {"a": "1\n"})
    model.respond(lambda request: reply(request, fail(401)))
    flags = ["--session=s", "--mode=full", "-m", model.name, "--base-url", model.url]
    assert agent.cli(*command, *flags, "--until", "test -e made", "go").code == 1
    assert "is not an HTTP URL" in agent.cli("resume", "s", "--base-url", "nowhere").err
    before = len(model.requests)
    with ScriptedModel() as moved:
        moved.respond(lambda request: reply(request, bash("touch made")))
        resumed = agent.cli("resume", "s", "--base-url", moved.url)
    assert resumed.code == 0 and "passed" in resumed.err, resumed.err
    assert len(model.requests) == before


def test_no_until_switches_the_configs_check_off(agent, model):
    write(agent.home, {"config.toml": 'until = "false"\n'})
    model.script(say("done"))
    done = plainly(agent, "go", "--no-until")
    assert (done.code, done.out) == (0, "done\n") and "checking" not in done.err
    assert "--no-until" in plainly(agent, "go", "--until", "").err
    assert "contradict" in plainly(agent, "go", "--no-until", "--until", "true").err


def test_a_run_that_made_no_request_has_cost_nothing():
    assert spent(Usage()).endswith("$0.00")
    assert spent(Usage(input_tokens=1)).endswith("cost unknown")
