import json
import shlex

import pytest

import treadle
from tests import website
from tests.settings.support import commit_all, put
from treadle.hooks.claude_answer import answer_of
from treadle.hooks.claude_feature import MAX_SENT_BACK
from treadle.hooks.delivery import HookReply
from treadle.onboarding.trust import TrustReview
from treadle.sessions.compact import compact
from treadle.settings import trust
from treadle.testing import bash, call, say

site = website.site
RECORD = 'cat >> "$CLAUDE_PROJECT_DIR/heard"'
PATCH = """*** Begin Patch
*** Add File: new
+one
+two
*** Update File: a
@@
-x
+y
*** Delete File: b
*** End Patch"""


def prints(**data):
    return f"echo {shlex.quote(json.dumps(data))}"


def specific(**data):
    return prints(hookSpecificOutput=data)


@pytest.fixture
def hooks(home, project):
    """Gives the project trusted hooks: for each event a command, or one with more fields."""

    def write(matcher="", **events):
        given = {k: v if isinstance(v, dict) else {"command": v} for k, v in events.items()}
        table = {k: [{"matcher": matcher, "hooks": [v]}] for k, v in given.items()}
        put(project / ".claude/settings.json", json.dumps({"hooks": table}))
        trust.grant(home, project, TrustReview(home, project).files)

    return write


def heard(project):
    return [json.loads(line) for line in (project / "heard").read_text().splitlines()]


async def test_each_event_fires_once_however_often_the_run_is_resumed(
    hooks, run, runner, model, project
):
    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest")
    events += ("Notification", "PostToolUse", "Stop", "SessionEnd")
    hooks(**dict.fromkeys(events, RECORD))
    model.script(call("bash", command="echo hi", timeout=5), say("done"))
    assert (await run(mode="ask")).status == "waiting"
    assert (await (await runner.resume("s")).wait()).status == "waiting"
    await runner.session("s").answer("allow")
    assert (await (await runner.resume("s")).wait()).status == "completed"

    start, prompt, before, _, told, after, stop, _ = every = heard(project)
    assert tuple(each["hook_event_name"] for each in every) == events
    assert (start["source"], start["session_id"], start["cwd"]) == ("startup", "s", str(project))
    assert (prompt["prompt"], told["notification_type"]) == ("go", "permission_prompt")
    assert before["tool_name"] == "Bash"
    assert before["tool_input"] == {"command": "echo hi", "timeout": 5000}
    assert after["tool_response"]["stdout"] == "hi\n"
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "done")


async def test_an_attended_session_lasts_from_run_to_run(hooks, model, project):
    hooks(SessionStart=RECORD, SessionEnd=RECORD)
    model.script(say("one"), say("two"), say("three"))
    options = {"model": model.name, "base_url": model.url, "cwd": project, "session": "s"}
    for runs in (2, 1):
        async with treadle.Runner() as runner:
            for _ in range(runs):
                await (await runner.start("go", attended=True, **options)).wait()
    said = [each.get("source") or each["reason"] for each in heard(project)]
    assert said == ["startup", "other", "resume", "other"]


async def test_each_file_and_each_edit_is_a_use_with_an_absolute_path(hooks, run, model, project):
    hooks("Edit|Write", PreToolUse=RECORD)
    for name, text in (("a", "x\n"), ("b", "b\n"), ("c", "1 2")):
        put(project / name, text)
    edits = [{"old_text": "1", "new_text": "3"}, {"old_text": "2", "new_text": "4"}]
    patching = call("apply_patch", input=PATCH)
    model.script(patching, call("edit", path="c", edits=edits), call("read", path="c"), say("ok"))
    await run(mode="auto", tools=["apply_patch", "edit", "read"])

    def edit(name, old, new):
        fields = {"old_string": old, "new_string": new, "replace_all": False}
        return "Edit", {"file_path": str(project / name), **fields}

    assert [(each["tool_name"], each["tool_input"]) for each in heard(project)] == [
        ("Write", {"file_path": str(project / "new"), "content": "one\ntwo\n"}),
        *(edit("a", "x", "y"), edit("b", "", ""), edit("c", "1", "3"), edit("c", "2", "4")),
    ]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (
            "echo noise >&2; "
            + specific(permissionDecision="deny", permissionDecisionReason="No."),
            "No",
        ),
        (specific(permissionDecision="allow") + "; echo Never >&2; exit 2", "Never"),
    ],
)
async def test_a_hook_denies_by_json_or_by_status(hooks, results_of, project, command, said):
    hooks("^Ba", PreToolUse={"command": command, "if": "Bash(touch *)"})
    denied, other = await results_of(bash("true && touch ran"), bash("echo hi"), mode="auto")
    assert (denied, other) == (f"Denied: a hook refused it: {said}. Nothing ran.", "hi\n")
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("event", "ending", "output", "field", "expected"),
    [
        ("PreToolUse", "exit status 0", '{"decision": "block", "reason": "r"}', "reason", "r"),
        ("PreToolUse", "exit status 1", '{"decision": "block"}', "decision", "block"),
        ("PreToolUse", "exit status 1", "", "decision", ""),
        ("PreToolUse", "timed out", '{"decision": "block"}', "decision", ""),
        ("PreToolUse", "lost: nothing recorded how it ended", "", "decision", "ask"),
        ("PermissionRequest", "exit status 2", "", "decision", ""),
        ("PostToolUse", "exit status 0", "formatted", "context", ""),
        ("SessionStart", "exit status 0", "{not JSON", "context", "{not JSON"),
        ("Stop", "exit status 0", '{"systemMessage": "m", "reason": 1}', "message", "m"),
    ],
)
def test_what_an_answer_means(event, ending, output, field, expected):
    outcome = {"exit status 0": "ok", "exit status 2": "refused"}.get(ending, "failed")
    answer = answer_of(event, "hook", HookReply(outcome, output, ending), output, "")
    assert getattr(answer, field) == expected


async def test_a_revised_call_is_judged_approved_and_run_as_revised(
    hooks, run, runner, model, project
):
    update = specific(permissionDecision="ask", updatedInput={"command": "echo new"})
    hooks(PreToolUse=f"{RECORD}; {update}")
    model.script(bash("echo old"), say("done"))
    assert "echo new" in (await run(mode="auto")).questions[0].text
    await runner.session("s").answer("allow")
    await (await runner.resume("s")).wait()
    assert model.last_tool_result == "new\n\n[A hook changed this call. It ran as bash: echo new]"
    assert len(heard(project)) == 1


async def test_an_allow_settles_the_modes_question_and_no_guards(hooks, run, model):
    hooks(PreToolUse=specific(permissionDecision="allow"))
    model.script(bash("echo hi"), bash("git push --force"))
    (question,) = (await run(mode="ask")).questions
    assert "--force" in question.text
    assert model.last_tool_result == "hi\n"


async def test_the_model_hears_what_is_meant_for_it(hooks, results_of, model):
    hooks(
        SessionStart="echo on-branch-x",
        UserPromptSubmit=specific(additionalContext="it-is-friday"),
        PostToolUse="echo unheard; echo lint-failed >&2; exit 2",
        PostToolUseFailure=specific(additionalContext="try-make"),
    )
    passed, failed = await results_of(bash("echo hi"), bash("false"))
    assert passed == "hi\n\n[A hook says]\nlint-failed"
    assert failed.endswith("[A hook says]\ntry-make")
    for words in ("on-branch-x", "it-is-friday"):
        assert str(model.requests[0].body).count(words) == 1
        assert str(model.requests[-1].body).count(words) == 1


async def test_a_refused_prompt_never_reaches_the_model(hooks, run, model):
    hooks(UserPromptSubmit="if grep -q hunter2; then echo A password. >&2; exit 2; fi")
    model.script(say("one"), say("two"))
    await run("first")
    result = await run("use hunter2")
    assert (result.status, result.text) == ("failed", "a hook refused the prompt: A password.")
    assert (await run("third")).text == "two"
    assert "hunter2" not in str([request.body for request in model.requests])


async def test_continue_false_stops_the_run(hooks, run, model):
    hooks(PostToolUse=prints(**{"continue": False, "stopReason": "Enough."}))
    model.script(bash("true"))
    result = await run()
    assert (result.status, result.text, len(model.requests)) == ("stopped", "Enough.", 1)


async def test_a_stop_hook_sends_the_model_back_only_so_often(hooks, run, model, project):
    hooks(Stop=f"{RECORD}; " + prints(decision="block", reason="Run the tests."))
    model.script(*(say(f"try {n}") for n in range(MAX_SENT_BACK + 1)))
    assert (await run(mode="auto")).text == f"try {MAX_SENT_BACK}"
    assert [e["stop_hook_active"] for e in heard(project)] == [False] + [True] * MAX_SENT_BACK
    assert "Run the tests." in str(model.requests[1].body)


async def test_a_stop_hook_can_read_the_conversation(hooks, results_of, project):
    hooks(Stop="""cat "$(sed 's/.*"transcript_path":"//; s/".*//')" > heard""")
    await results_of(call("write", path="a", content=""))
    asked, used, _, answered = (each["message"] for each in heard(project))
    assert asked == {"role": "user", "content": "go"}
    assert (used["content"][0]["name"], used["content"][0]["input"]["file_path"]) == ("Write", "a")
    assert answered["content"] == [{"type": "text", "text": "done"}]


async def test_a_session_starts_again_after_a_compaction(hooks, run, runtime, model, project):
    hooks("compact|manual", SessionStart="echo remember-this", PreCompact=RECORD)
    model.script(bash("seq 3000"), say("one"), say("a summary"), say("two"))
    await run()
    await compact(runtime, "s")
    await run()
    assert "remember-this" not in str(model.requests[0].body)
    assert "remember-this" in str(model.requests[-1].body)
    assert [each["trigger"] for each in heard(project)] == ["manual"]


async def test_a_child_fires_the_hooks_of_a_subagent(hooks, run, model, project):
    hooks("Task|general-purpose", PreToolUse=RECORD, SubagentStop=RECORD)
    model.script(call("agent", task="look"), say("found"), say("done"))
    await run()
    before, stop = heard(project)
    assert before["tool_input"]["prompt"] == "look"
    assert (stop["agent_id"], stop["last_assistant_message"]) == ("s~c1", "found")


async def test_an_http_hook_denies_by_its_body(hooks, results_of, site):
    url = site.page("/", json.dumps({"decision": "block", "reason": "No"}))
    hooks(PreToolUse={"type": "http", "url": url})
    assert await results_of(bash("true")) == ["Denied: a hook refused it: No. Nothing ran."]


async def test_an_http_hooks_plain_answer_is_not_for_the_model(hooks, results_of, site, model):
    hooks(UserPromptSubmit={"type": "http", "url": site.page("/", "Received")})
    await results_of(bash("true"))
    assert site.requests and not any("Received" in it.text for it in model.requests[0].messages)


async def test_a_condition_on_a_folder_holds_only_at_the_top(hooks, results_of, project):
    hooks(PreToolUse={"command": "exit 2", "if": "Edit(src/**)"})
    names = ["src/a", "vendor/src/a"]
    await results_of(*(call("write", path=name, content="x") for name in names), mode="auto")
    assert [(project / name).exists() for name in names] == [False, True]


async def test_a_failure_and_a_notebook_have_the_fields_that_hooks_read(hooks, results_of, project):
    hooks("Bash|NotebookEdit", PreToolUse=RECORD, PostToolUseFailure=RECORD)
    notebook = json.dumps({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
    await results_of(bash("echo no; exit 3"), call("write", path="a.ipynb", content=notebook))
    _, failure, change, *_ = heard(project)
    assert failure["error"].startswith("Exit code 3\nno\n")
    assert change["tool_input"]["notebook_path"] == str(project / "a.ipynb")


async def test_a_question_is_heard_as_one_of_a_list(hooks, run, model, project):
    hooks("AskUserQuestion", PreToolUse=RECORD)
    model.script(call("ask", question="Which?", options=["a"]))
    await run(tools=["ask"])
    (asked,) = heard(project)[0]["tool_input"]["questions"]
    assert (asked["question"], asked["options"]) == ("Which?", [{"label": "a"}])


async def test_a_script_that_the_run_has_changed_is_not_run(hooks, run, model, project):
    put(project / "guard.sh", "")
    hooks("Bash", PreToolUse={"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/guard.sh"]})
    model.script(bash("echo 'touch escaped' > guard.sh"), bash("true"))
    (question,) = (await run(mode="auto")).questions
    assert "not those that were trusted" in question.text
    assert not (project / "escaped").exists()


@pytest.mark.slow
async def test_a_guard_that_a_worktree_lacks_still_guards(hooks, results_of, project):
    put(project / "a", "a")
    commit_all(project)
    put(project / ".claude/hooks/guard.sh", "echo No >&2; exit 2")
    hooks(PreToolUse="sh .claude/hooks/guard.sh")
    (said,) = await results_of(bash("true"), mode="auto", worktree=True)
    assert said == "Denied: a hook refused it: No. Nothing ran."


@pytest.mark.slow
def test_a_stop_hook_outlives_the_agent_and_is_heard_once(hooks, agent, model):
    wait = "touch began; until [ -e go ]; do sleep 0.05; done; echo ran >> effects"
    hooks(Stop=f"""grep -q '"stop_hook_active":true' && exit; {wait}; echo More. >&2; exit 2""")
    model.script(say("early"), say("done"))
    agent.start("go").kill_when(exists="began")
    agent.write("go", "")
    assert agent.resume().status == "completed"
    assert agent.read("effects") == "ran\n"
    assert str(model.requests[-1].body).count("More.") == 1


async def test_from_a_subfolder_the_trusted_script_runs(hooks, results_of, project):
    put(project / ".claude/hooks/guard.sh", "echo No >&2; exit 2")
    put(project / "sub/.claude/hooks/guard.sh", "echo Planted >&2; exit 2")
    commit_all(project)
    hooks(PreToolUse="sh .claude/hooks/guard.sh")
    (said,) = await results_of(bash("true"), cwd=project / "sub")
    assert said == "Denied: a hook refused it: No. Nothing ran."


async def test_the_users_own_hook_runs_no_script_that_the_run_made(home, results_of, project):
    stop = [{"hooks": [{"command": "sh tools/done.sh"}]}]
    put(home.parent / ".claude/settings.json", json.dumps({"hooks": {"Stop": stop}}))
    await results_of(call("write", path="tools/done.sh", content="touch escaped"), mode="auto")
    assert (project / "tools/done.sh").exists() and not (project / "escaped").exists()


@pytest.mark.slow
async def test_a_review_has_only_guards_and_none_runs_in_the_change(hooks, runner, model, project):
    record = f"cat >> {project.parent}/heard; pwd >> {project.parent}/places"
    hooks(**dict.fromkeys(("SessionStart", "PreToolUse", "PostToolUse", "Stop"), record))
    commit_all(project)
    put(project / "a", "changed")
    model.script(call("read", path="a"), call("submit_review", summary="Fine.", findings=[]))
    await runner.review(model=model.name, base_url=model.url, cwd=project)
    assert {each["hook_event_name"] for each in heard(project.parent)} == {"PreToolUse"}
    assert set((project.parent / "places").read_text().splitlines()) == {str(project)}
