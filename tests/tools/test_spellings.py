"""Calls that are spelt as on other agents."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from treadle.core.content import ToolCall
from treadle.core.errors import ToolError
from treadle.core.events import Reply
from treadle.sandbox.feature import SandboxedArguments
from treadle.subagents.agent_tool import Agent
from treadle.testing import bash, call, say
from treadle.tools import spellings
from treadle.tools.apply_patch import ApplyPatch
from treadle.tools.bash import Bash
from treadle.tools.edit import EditTool
from treadle.tools.fetch import Fetch
from treadle.tools.file_search import Find, Grep, Ls
from treadle.tools.read import Read
from treadle.tools.spellings import canonical
from treadle.tools.todo import Todo
from treadle.tools.write import WriteTool


class Confined(Bash):
    arguments = SandboxedArguments


OURS = (
    Read(),
    WriteTool(),
    EditTool(),
    ApplyPatch(),
    Confined(),
    Grep(),
    Find(),
    Ls(),
    Todo(str),
    Fetch(),
)
TOOLS = {tool.name: tool for tool in (*OURS, Agent.__new__(Agent))}
EDIT = {"path": "a", "edits": [{"old_text": "x", "new_text": "y"}]}
PATCH = "*** Begin Patch\n*** Delete File: a\n*** End Patch"


def respelled(name, arguments, tools=TOOLS):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    ours = canonical(ToolCall(name, text), tools, "/project")
    tools[ours.name].parse(ours.arguments)
    return ours.name, json.loads(ours.arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Edit", {"file_path": "a", "old_string": "x", "new_string": "y"}),
        ("edit", {"filePath": "a", "oldString": "x", "newString": "y", "replaceAll": None}),
        ("edit", {"path": "a", "oldText": "x", "newText": "y"}),
        ("edit", {"path": "a", "edits": json.dumps(EDIT["edits"])}),
        ("edit", {"path": "a", "edits": EDIT["edits"][0]}),
        ("MultiEdit", {"file_path": "a", "edits": [{"old_string": "x", "new_string": "y"}]}),
        ("replace", {"file_path": "a", "instruction": "Mend", "old_string": "x", "new_text": "y"}),
        (
            "str_replace_editor",
            {"command": "str_replace", "path": "a", "old_str": "x", "new_str": "y"},
        ),
        ("functions.edit", json.dumps(json.dumps(EDIT))),
    ],
)
def test_every_agents_edit_is_ours(name, arguments):
    assert respelled(name, arguments) == ("edit", EDIT)


@pytest.mark.parametrize(
    ("name", "arguments", "tool", "meant"),
    [
        ("Bash", {"description": "Lists", "command": "ls"}, "bash", {"command": "ls"}),
        ("shell", {"command": ["bash", "-lc", "a | b"]}, "bash", {"command": "a | b"}),
        ("shell", {"command": ["echo", "$a; b"]}, "bash", {"command": "echo '$a; b'"}),
        ("exec_command", {"cmd": "ls", "workdir": "/project"}, "bash", {"command": "ls"}),
        ("bash", {"cmd": "ls", "workdir": "~/a b"}, "bash", {"command": "cd ~/'a b' && ls"}),
        ("bash", {"cmd": "ls", "timeout_ms": 1500}, "bash", {"command": "ls", "timeout": 1.5}),
        (
            "bash",
            {"command": "ls", "run_in_background": True, "dangerouslyDisableSandbox": True},
            "bash",
            {"command": "ls", "background": True, "unsandboxed": True},
        ),
        (
            "read_file",
            {"target_file": "a", "end_line": 7, "start_line": 5},
            "read",
            {"path": "a", "offset": 5, "limit": 3},
        ),
        (
            "str_replace_based_edit_tool",
            {"command": "view", "path": "a", "view_range": [5, -1]},
            "read",
            {"path": "a", "offset": 5},
        ),
        ("Write", {"contents": "", "file_path": "a"}, "write", {"path": "a", "content": ""}),
        (
            "Grep",
            {"pattern": "a.b", "-i": True, "literal": "true", "-A": 1, "-B": 3, "type": "go"},
            "grep",
            {"pattern": r"(?i)a\.b", "glob": "*.{go}", "context": 3},
        ),
        (
            "grep",
            {"regex": "a", "output_mode": "files_with_matches", "head_limit": 2, "-n": True},
            "grep",
            {"pattern": "a", "output": "files", "limit": 2},
        ),
        ("Glob", {"pattern": "*.c", "dir_path": "a"}, "find", {"pattern": "*.c", "path": "a"}),
        ("list_files", {"path": "a", "recursive": False}, "ls", {"path": "a"}),
        (
            "TodoWrite",
            {"todos": [{"content": "Test", "status": "completed", "activeForm": "Testing"}]},
            "todo",
            {"items": [{"text": "Test", "status": "done"}]},
        ),
        (
            "Task",
            {"description": "Look", "prompt": "Find it", "subagent_type": "Explore"},
            "agent",
            {"task": "Find it", "read_only": True},
        ),
        ("apply_patch", PATCH, "apply_patch", {"input": PATCH}),
    ],
)
def test_a_call_keeps_its_meaning(name, arguments, tool, meant):
    assert respelled(name, arguments) == (tool, meant)


@pytest.mark.parametrize(
    ("name", "arguments", "field"),
    [
        ("read", {"path": "a", "file_path": "b"}, "file_path"),
        ("read", {"path": "a", "view_range": "all"}, "view_range"),
        ("bash", {"command": "ls", "workdir": "a", "cwd": ["b"]}, "cwd"),
        ("bash", {"command": "ls", "env": {"A": "1"}}, "env"),
        ("bash", {"command": "ls", "requires_approval": True}, "requires_approval"),
        ("grep", {"pattern": "a", "multiline": True}, "multiline"),
        ("grep", {"pattern": "a", "glob": "b*", "type": "go"}, "type"),
        ("ls", {"recursive": True}, "recursive"),
        ("edit", {"path": "a", "old_str": "x", "new_str": "y", "insert_line": 2}, "insert_line"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_right_names(name, arguments, field):
    with pytest.raises(ToolError, match=f"unknown field `{field}`.*Its arguments are: [pc]"):
        respelled(name, arguments)


def test_with_no_sandbox_there_is_none_to_leave():
    asked = {"command": "ls", "unsandboxed": True}
    assert respelled("bash", asked, {"bash": Bash()}) == ("bash", {"command": "ls"})


@pytest.mark.parametrize("command", ["touch a; touch b", "touch a || touch b", "true\ntouch b"])
def test_nothing_runs_if_the_workdir_is_missing(project, command):
    _, arguments = respelled("bash", {"command": command, "workdir": "-$(touch c)"})
    assert subprocess.run(["bash", "-c", arguments["command"]], cwd=project).returncode == 1
    assert os.listdir(project) == []


NAMES = st.sampled_from(
    sorted({name for table in spellings.ARGUMENTS.values() for name in table} | {"path", "edits"})
)
VALUES = st.sampled_from(
    [None, True, 0, -1, 1e999, "", "a\nb", "\ud800", "[", [], [1, 2], ["a", {}], {}, [{"id": []}]]
)


@given(st.sampled_from(sorted(TOOLS)), st.dictionaries(NAMES, VALUES, max_size=5))
def test_any_arguments_give_a_call_of_the_same_tool(name, arguments):
    ours = canonical(ToolCall(name, json.dumps(arguments), "c1"), TOOLS, "/project")
    assert (ours.name, ours.id) == (name, "c1")


async def test_rules_hooks_and_readers_see_our_spelling_and_the_model_its_own(
    start, model, project, configure, tmp_path
):
    hook = f'[[hooks]]\non = "after_call"\ncommand = "cat > {tmp_path}/seen"'
    configure(f'[permissions]\ndeny = ["bash(rm *)"]\n{hook}')
    (project / "src").mkdir()
    (project / "src/a").write_bytes(b"x\r\nx\r\n")
    edit = {"file_path": "src/a", "old_string": "x\n", "new_string": "y\n", "replace_all": True}
    model.script(
        call("shell", command=["bash", "-lc", "rm a"], workdir="src"),
        call("Edit", **edit),
        say("done"),
    )
    run = await start(mode="auto")
    replies = [record.event async for record in run if isinstance(record.event, Reply)]
    assert "bash(rm *) forbids it" in model.requests[-1].tool_results[0]
    assert (project / "src/a").read_bytes() == b"y\r\ny\r\n"
    seen = json.loads((tmp_path / "seen").read_text())
    assert (seen["tool"], list(seen["arguments"])) == ("edit", ["path", "edits"])
    assert [each.name for reply in replies for each in reply.calls] == ["bash", "edit"]
    (replayed,) = model.requests[-1].messages[-2].calls
    assert (replayed.name, json.loads(replayed.arguments)) == ("Edit", edit)


async def test_an_approval_shows_the_folder_and_holds_after_a_resume(run, runner, model, project):
    (project / "src").mkdir()
    model.script(call("exec_command", cmd="touch made", workdir="src"), say("done"))
    (question,) = (await run(mode="ask")).questions
    assert "bash: cd src && touch made" in question.text
    await runner.session("s").answer("allow")
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert (project / "src/made").exists()


async def test_a_programs_own_tools_are_left_alone(run, model):
    @treadle.tool
    def shell(cmd: str) -> str:
        return f"ours got {cmd}"

    @treadle.tool
    def read(path: str) -> str:
        return path

    model.script(call("shell", cmd="a") + call("read", path="a", description="b"), say("done"))
    await run(mode="auto", extra_tools=[shell, read])
    ran, refused = model.requests[-1].tool_results
    assert ran == "ours got a" and "unknown field `description`" in refused


@pytest.mark.parametrize(
    ("options", "turn", "said"),
    [
        ({"plan": True}, call("Write", file_path="a", content=""), "then call submit_plan"),
        ({"mode": "read-only"}, call("write", path="a", content=""), "session is read-only"),
        ({"tools": ["read"]}, bash("touch a"), "not given bash. Nothing ran. The tools that"),
        ({}, call("apply_patch", input=PATCH), "Use edit."),
        ({}, call("teleport"), "no tool named 'teleport' in this session. The tools that"),
    ],
)
async def test_a_tool_that_is_withheld_says_why_and_what_to_do(
    run, model, project, options, turn, said
):
    model.script(turn, say("done"))
    await run(**{"mode": "auto"} | options)
    assert said in model.requests[1].tool_results[0]
    assert not (project / "a").exists()


@pytest.mark.slow
@pytest.mark.parametrize("word", ["'EOF'", "EOF"])
async def test_a_long_here_document_runs(run, model, project, word):
    text = "".join(f'{n} "é😀" it\'s <b> & (c); # * rm -rf /\n' for n in range(6000))
    command = f'cat > long.txt <<{word}\n{text}EOF\necho "$# $LINENO"; exit 3'
    model.script(bash(command), say("done"))
    assert (await run(mode="auto", context_window=10**6)).status == "completed"
    assert model.last_tool_result == "0 6003\n[exit status 3]"
    assert (project / "long.txt").read_text() == text
