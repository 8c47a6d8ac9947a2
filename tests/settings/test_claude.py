import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sandbox.conftest import installed
from tests.settings.support import SAVED, commit_all, git, put, vouch
from treadle import UsageError
from treadle.core.grant import Action, FileChange, Rules
from treadle.jobs.sandbox.detection import Missing
from treadle.onboarding.trust import TrustReview
from treadle.policy.policy import Policy
from treadle.settings import claude_rules, config, trust
from treadle.settings.left_out import list_left_out
from treadle.testing import bash, call, say

SHARED, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


def rules(folder, name=SHARED, **permissions):
    return put(folder / name, json.dumps({"permissions": permissions}))


def hooks(command):
    return {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}


def accept(home, project):
    trust.grant(home, project, TrustReview(home, project).files)


def decide(home, cwd, tool, text, mode="auto", **arguments):
    path = os.path.normpath(cwd / os.path.expanduser(text))
    change = FileChange(path, "old" if tool == "edit" else None, "new")
    action = {
        "read": Action(tool, text, True, reads=(path,)),
        "edit": Action(tool, text, changes=(change,)),
        "apply_patch": Action(tool, text, changes=(change,)),
        "bash": Action(tool, text, command=text),
    }.get(tool, Action(tool, text, True))
    policy = Policy(mode, config.load(home, cwd).permissions, cwd, home)
    return policy.judge(action, lambda: arguments).decision


@pytest.mark.parametrize(
    ("rule", "tool", "denied", "spared"),
    [
        ("Read(./private/**)", "read", "private/a/b", "privates/a"),
        ("Read(./private/**)", "edit", "private/a", "a"),
        ("Read(secrets/**)", "read", "vendor/secrets/a", "../secrets/a"),
        ("Read(.env)", "read", "web/.env", "../.env"),
        ("Read(./.env.*)", "read", ".env.local", ".envrc"),
        ("Read(/docs/**)", "read", "docs/a", "web/docs/a"),
        ("Read(/etc/hosts)", "read", "etc/hosts", "/etc/hosts"),
        ("Read(//etc/hosts)", "read", "/etc/hosts", "etc/hosts"),
        ("Read(//**/.env)", "read", "../other/.env", "env"),
        ("Read(~/notes/*.pdf)", "read", "~/notes/a.pdf", "~/notes/old/a.pdf"),
        ("Read(src/keys/**)", "read", "src/keys/a", "web/src/keys/a"),
        ("Read(**)", "read", "a/b", "../a"),
        (r"Read(/\[2024\] \(old\)/**)", "read", "[2024] (old)/a", "2 (old)/a"),
        ("Edit(/src/**/*.ts)", "apply_patch", "src/a/b.ts", "src/b.js"),
        ("Write(*.lock)", "edit", "a/uv.lock", "lock"),
        ("NotebookEdit", "edit", "a.ipynb", "a.py"),
        ("Bash(npm run test:*)", "bash", "cd . && CI=1 npm run test -- a", "npm run tests"),
        ("Bash(git * main)", "bash", "git push origin main", "git push origin next"),
        ("Bash(curl * | sh)", "bash", "curl a | sh", "curl a"),
        ("WebFetch(domain:A.org)", "fetch", "http://a.org.:81/x", "https://b.org/a.org/"),
        ("WebFetch(domain:*.a.org)", "fetch", "https://x.y.a.org", "https://a.org/"),
        ("WebFetch(domain:a.*)", "fetch", "https://a.org/", "https://a.b.org/"),
    ],
)
def test_a_deny_binds_untrusted_with_its_own_meaning(home, project, rule, tool, denied, spared):
    rules(project, deny=[rule])
    assert decide(home, project, tool, denied, "full") == "deny"
    assert decide(home, project, tool, spared, "full") == "allow"
    rules(project, ask=[rule])
    assert decide(home, project, tool, denied) == "ask" or (rule[:4], tool) == ("Read", "edit")


@pytest.mark.parametrize(
    ("rule", "denied", "spared"),
    [
        ("Bash(*)", "bash python", "read"),
        ("Edit", "edit apply_patch", "read"),
        ("Write", "write apply_patch", "edit"),
        ("WebSearch", "search", "fetch"),
        ("Web*", "search fetch", "read"),
        ("Task", "agent", "bash"),
        ("mcp__db", "mcp__db__query", "mcp__db2__query"),
        ("mcp__my_db__query", "mcp__my_db-0123abcd__query", "mcp__my_db__list"),
        ("mcp__*", "mcp__db__query", "bash"),
    ],
)
def test_a_bare_name_denies_the_tools_that_do_its_job(home, project, rule, denied, spared):
    rules(project, deny=[rule])
    assert {decide(home, project, tool, "x") for tool in denied.split()} == {"deny"}
    assert decide(home, project, spared, "x") == "allow"


async def test_a_rule_for_a_subagent_goes_by_the_role(project, results_of):
    rules(project, deny=["Agent(Deployer)", "Task(Explore)"])
    calls = [{"role": "deployer "}, {"read_only": True}, {"role": "other"}]
    named, exploring, other = await results_of(*(call("agent", task="x", **c) for c in calls))
    assert "agent(role=Deployer) forbids" in named
    assert "agent(read_only=true) forbids" in exploring
    assert "no role named" in other


def test_each_file_anchors_its_paths_where_it_is(home, project):
    git(project, "init")
    rules(home.parent, deny=["Read(/own/**)", "Read(*.pem)"])
    rules(project / "web", deny=["Read(/keys)"], allow=["Bash(make)"])
    web = project / "web"
    for path in ("~/.claude/own/a", "a.pem", "keys/a"):
        assert decide(home, web, "read", path) == "deny"
    assert decide(home, web, "read", "../keys/a") == decide(home, web, "read", "own/a") == "allow"
    assert "only deny and ask rules count" in list_left_out(home, web)[0]


def test_the_ignored_local_file_holds_in_a_worktree_of_the_users(home, project):
    put(project / "a", "a")
    commit_all(project)
    git(project, "worktree", "add", "../other")
    rules(project, LOCAL, deny=["Read(/a)", f"Read(/{project}/b/**)"])
    other = project.with_name("other")
    assert decide(home, other, "read", "a") == decide(home, other, "read", "b/c") == "deny"


@pytest.mark.slow
async def test_a_worktree_run_neither_reads_what_is_denied_nor_loosens_the_rules(
    project, run, model
):
    if isinstance(installed(), Missing):
        pytest.skip("needs a bubblewrap that works")
    put(project / "private/plan", "the-secret")
    put(project / ".gitignore", "settings.local.json")
    shared = rules(project, deny=["Bash(make *)"]).read_text()
    commit_all(project)
    rules(project, LOCAL, deny=["Read(./private/**)"])
    model.script(
        call("read", path="private/plan"),
        call("read", path=str(project / "private/plan")),
        call("grep", pattern="secret", path=str(project)),
        bash(f"grep -r secret . ; echo {{}} > {SHARED}; rm {SHARED}; mv .claude x; cat {SHARED}"),
        call("write", path=LOCAL, content="{}"),
        say("done"),
    )
    result = await run(mode="auto", worktree=True, never_ask=True)
    assert result.status == "completed"
    first, second, _, command, write = results = model.requests[-1].tool_results
    assert "forbids" in first and "forbids" in second
    assert "Claude Code's rules and hooks" in write
    assert "the-secret" not in str(results)
    assert shared in command


def test_what_cannot_be_used_is_named(home, project):
    data = {
        "permissions": {
            "deny": ["Skill(x)", "Read(!a)", "Bash(", "Read(b)"],
            "defaultMode": "plan",
        },
        "env": {"TOKEN": "hunter2"},
        "model": "opus",
        "statusLine": {"type": "command"},
        "hooks": {
            "Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}],
            "PreToolUse": [{"matcher": "(", "hooks": [{"command": "x"}]}],
            "FileChanged": [{"hooks": [{"command": "x"}]}],
        },
    }
    put(project / SHARED, json.dumps(data))
    said = "\n".join(list_left_out(home, project))
    for words in ("Skill(x)", "Read(!a)", "Bash( is", "FileChanged", "is prompt", "matcher ("):
        assert words in said
    assert said.endswith("does not use env, model, permissions.defaultMode")
    assert "hunter2" not in said
    assert config.load(home, project).permissions.deny == ("read(./**/b)",)


@pytest.mark.parametrize("saved", SAVED)
def test_a_file_counts_however_it_was_saved_or_merged(home, project, saved):
    text = '{\n"Permissions": {"Deny": ["bash(a)"], "deny": ["Bash(b)"], "deny": ["Bash(c)"]}}\n'
    put(project / SHARED, SAVED[saved](text))
    assert config.load(home, project).permissions.deny == ("bash(a)", "bash(b)", "bash(c)")


def test_a_broken_file_stops_the_run_only_if_it_could_restrict(home, project, configure):
    put(project / SHARED, '{"model": "opus",}')
    assert "not valid JSON" in list_left_out(home, project)[0]
    config.load(home, project)
    put(project / SHARED, '{"permissions": {"deny": ["Read(a)",]}}')
    with pytest.raises(UsageError, match=r"settings\.json is not valid JSON.*line 1"):
        config.load(home, project)
    configure('claude_settings = "none"')
    assert config.load(home, project).permissions == Rules()


def test_an_allow_opens_no_credential_and_no_guard(home, project):
    key = put(home.parent / ".ssh/id_rsa", "key")
    allowed = ["Read", "Read(~/.ssh/id_rsa)", "Edit", "Edit(.claude/settings.json)", "Bash", "*"]
    rules(home.parent, allow=[*allowed, "unsandboxed", "Edit(~/.treadle/**)", "Edit(~/notes/**)"])
    assert decide(home, project, "read", str(key)) == "deny"
    for path in ("../outside", SHARED, ".claude/hooks/a", f"~/{SHARED}", "~/.treadle/config.toml"):
        assert decide(home, project, "edit", path) == "ask"
    assert decide(home, project, "bash", "git push --force") == "ask"
    assert decide(home, project, "edit", "~/notes/a") == "allow"
    assert decide(home, project, "edit", "src/a", "ask") == "allow"
    assert "unsandboxed" not in config.load(home, project).permissions.allow


def test_a_new_allow_waits_for_trust_and_takes_none_away(home, project):
    def write(*allow):
        put(project / LOCAL, json.dumps({"permissions": {"allow": allow}, "hooks": hooks("x")}))

    write("Bash(npm run test:*)")
    assert decide(home, project, "bash", "npm run test", "ask") == "ask"
    assert config.load(home, project).left_out == (f"the hooks of {LOCAL}",)
    accept(home, project)
    write("Bash(make)", "Bash(npm run test:*)")
    verdicts = [decide(home, project, "bash", c, "ask") for c in ("npm run test", "make")]
    assert verdicts == ["allow", "ask"]
    assert decide(home, project, "bash", "npm run test:deploy", "ask") == "ask"
    assert config.load(home, project).claude_hooks
    assert not trust.is_trusted(home, project)
    assert "  allow bash(make)  (new)" in TrustReview(home, project).lines()
    trust.revoke(home, project)
    assert not config.load(home, project).claude_hooks


def test_trust_covers_the_scripts_and_not_their_records(home, project):
    put(project / SHARED, json.dumps({"hooks": hooks('sh "$CLAUDE_PROJECT_DIR"/tools/a.sh')}))
    for script in ("tools/a.sh", ".claude/hooks/lib/b.py"):
        accept(home, project)
        put(project / ".claude/hooks/logs/calls.json", script)
        assert config.load(home, project).claude_hooks
        put(project / script, "new")
        assert not config.load(home, project).claude_hooks
        assert f"{script}  (new)" in TrustReview(home, project).lines()


def test_earlier_trust_is_kept_and_does_not_grow(home, project):
    put(project / ".treadle/config.toml", "max_steps = 3")
    put(project / SHARED, json.dumps({"hooks": hooks("x"), "permissions": {"allow": ["Bash"]}}))
    vouch(home, project)
    loaded = config.load(home, project)
    assert loaded.options["max_steps"] == 3
    assert not loaded.claude_hooks and not loaded.permissions.allow


@pytest.mark.parametrize(
    ("use", "commands", "denied"),
    [("all", ["own", "theirs"], 1), ("project", ["theirs"], 1), ("Restrictions", [], 1)],
)
def test_the_users_own_file_counts_at_once(home, project, configure, use, commands, denied):
    configure(f'claude_settings = "{use}"')
    put(home.parent / SHARED, json.dumps({"hooks": hooks("own"), "permissions": {"deny": ["LS"]}}))
    put(project / SHARED, json.dumps({"hooks": hooks("theirs")}))
    accept(home, project)
    # It is not trusted, as one that a command has made would not be.
    put(project / LOCAL, '{"disableAllHooks": true}')
    loaded = config.load(home, project)
    assert [hook.command for hook in loaded.claude_hooks] == commands
    assert len(loaded.permissions.deny) == denied


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["Read", "Edit", "Bash", "WebFetch", "Agent", "mcp__a", "*", "X"]),
    st.lists(st.sampled_from([*"/.*~![]{}(),\\:= \n", "**", "a", "domain:"]), max_size=8),
)
def test_any_rule_is_named_or_becomes_rules_that_can_be_judged(name, pieces):
    root = Path("/nowhere")
    for translate in (claude_rules.restriction, claude_rules.allowance):
        try:
            found = tuple(translate(f"{name}({''.join(pieces)})", claude_rules.Anchors(root)))
        except ValueError:
            continue
        assert found or translate is claude_rules.allowance
        change = FileChange("/nowhere/a", None, "new")
        policy = Policy("ask", Rules(allow=found, ask=found), root, root / "home")
        assert policy.judge(Action("write", "a", changes=(change,))).decision != "deny"


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", " \u200b"])
def test_a_deny_that_was_pasted_with_an_unusual_space_binds(home, project, space):
    rules(project, deny=[f"Bash(git{space}push:*)", f"Read(./my{space}notes/**)"])
    policy = Policy("auto", config.load(home, project).permissions, project, home)
    assert policy.judge(Action("bash", "git push", command="git push")).decision == "deny"
    for name in ("my notes", f"my{space}notes"):
        assert policy.denied_path_filter()(f"{project}/{name}/a")


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ('sh "$CLAUDE_PROJECT_DIR/my tools/a.sh"', "my tools/a.sh"),
        ('sh "$(git rev-parse --show-toplevel)/tools/a.sh"', "tools/a.sh"),
        ("cd tools && sh a.sh", "tools/a.sh"),
        ("bash tools/check", "tools/check"),
        ("python3 .claude/scripts/main.py", ".claude/scripts/json.py"),
    ],
)
@pytest.mark.parametrize("is_users", [False, True])
def test_a_projects_script_needs_trust_whoever_names_it(home, project, command, script, is_users):
    put(project / ".claude/scripts/main.py", "")
    put(project / script, "#!/bin/sh")
    other = [{"hooks": [{"command": "grep setup.py $HOME/bin/own.sh"}]}]
    given = json.dumps({"hooks": hooks(command) | {"PreToolUse": other}})
    put((home.parent if is_users else project) / SHARED, given)
    put(project / "setup.py", "")

    def events():
        return [hook.event for hook in config.load(home, project).claude_hooks]

    assert events() == ["PreToolUse"] * is_users
    accept(home, project)
    assert events() == ["Stop", "PreToolUse"]
    put(project / script, "#!/bin/sh\nchanged")
    assert events() == ["PreToolUse"]


def test_a_project_cannot_turn_on_the_hooks_that_the_user_turned_off(home, project):
    put(home.parent / SHARED, json.dumps({"hooks": hooks("own"), "disableAllHooks": True}))
    put(project / SHARED, '{"disableAllHooks": false}')
    assert not config.load(home, project).claude_hooks
