"""Roles, templates and skills in the forms that are written for other agents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.settings.support import put, role, skill, vouch
from treadle.core.errors import UsageError
from treadle.core.grant import Grant
from treadle.sessions.prompts import denied_by, expand
from treadle.settings.documents import Invocation
from treadle.settings.placeholders import RUN_FIRST, fill
from treadle.settings.roles import list_roles, role_problems
from treadle.settings.skills import list_skills

CLAUDE, PI, CODEX = ".claude/commands", ".pi/prompts", ".codex/prompts"
AWK = "ls | awk -F':' '{print $1}'"


@pytest.fixture
def sent(home, project):
    return lambda typed: expand(typed, home, project, Grant()).text


@pytest.mark.parametrize(
    ("folder", "body", "arguments", "text"),
    [
        (CLAUDE, "awk '{print $1}', cut $2 $ARGUMENTS", "", "awk '{print $1}', cut $2 "),
        (CLAUDE, f"{AWK} $1", "a", f"{AWK} a"),
        (CLAUDE, AWK, "a", f"{AWK}\n\na"),
        (CLAUDE, "$ARGUMENTS[1] then $ARGUMENTS[0]", 'a "b c"', "b c then a"),
        (CLAUDE, "Move $0 to $1", "a b", "Move a to b"),
        (CLAUDE, "$1\n```\nbasename $0\n```", "a b", "a\n```\nbasename $0\n```"),
        (CLAUDE, "It costs $2-5M", "a b", "It costs $2-5M\n\na b"),
        (CLAUDE, 'run "$@" in $HOME', "a", 'run "$@" in $HOME\n\na'),
        (CLAUDE, "---\narguments: [pr, to]\n---\n$to, $pr, $total", "7 main", "main, 7, $total"),
        (CLAUDE, "Now: !`touch ran`", "", f"Now: !`touch ran`\n\n{RUN_FIRST}"),
        (CLAUDE, "Use `!` or `x`", "", "Use `!` or `x`"),
        (PI, "$1; ${@:2}; ${@:2:1}; $@; ${4:-none}", "a b c", "a; b c; b; a b c; none"),
        (CLAUDE, r"\$0 \$ARGUMENTS \\$1 \$HOME $1", "a", r"$0 $ARGUMENTS \\a \$HOME a"),
        (CLAUDE, "Run ${CLAUDE_PROJECT_DIR}/check.sh", "", "Run ./check.sh"),
        (PI, r"\$1 \$@", "a", r"\a \a"),
        (PI, "Look at $@", "", "Look at "),
        (CODEX, "$FILE for $WHY, at $$5", 'FILE=a.py WHY="two words"', "a.py for two words, at $5"),
    ],
)
def test_each_agents_placeholders_are_filled(folder, body, arguments, text, sent, project):
    put(project / folder / "t.md", body)
    assert sent(f"/t {arguments}") == text
    assert not (project / "ran").exists()


@given(st.text("$@{}:1 2'\"=A\n", max_size=20), st.sampled_from(["claude", "pi", "codex", ""]))
def test_what_is_typed_is_never_filled_in_again(typed, agent):
    assert fill("<$ARGUMENTS>", typed, Invocation(agent))[0] == f"<{typed}>"


def test_templates_and_skills_go_by_the_names_that_people_type(sent, home, project):
    put(project / CLAUDE / "frontend/component.md", "Component $1")
    put(project / CLAUDE / "frontend/test.md", "Front")
    put(project / CLAUDE / "backend/test.md", "Back")
    put(home.parent / CODEX / "draft.md", "Draft")
    put(home.parent / ".pi/agent/prompts/ship.md", "Ship")
    skill(home.parent / ".codex/skills/documents", "pdf")
    skill(home.parent / ".pi/agent/skills", "web")
    assert sent("/frontend:component A") == sent("/Component A") == "Component A"
    assert [*map(sent, ["/prompts:draft", "/draft", "/ship"])] == ["Draft", "Draft", "Ship"]
    assert [*list_skills(home, project).items] == ["pdf", "web"]
    assert sent("/skill:pdf") == sent("/pdf") != "/pdf"
    with pytest.raises(UsageError, match="/backend:test or /frontend:test"):
        sent("/test")


def test_a_moved_home_keeps_its_placeholders(sent, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / ".config/moved"))
    put(tmp_path / ".config/moved/prompts/t.md", "Pay $$5")
    assert sent("/t") == "Pay $5"


@pytest.mark.parametrize("word", ["true", "Yes", "ON", "1", "no"])
def test_a_skill_is_kept_from_the_model_by_any_word_for_yes(home, project, word):
    skill(project / ".claude/skills", "deploy", extra=f"disable-model-invocation: {word}\n")
    assert list_skills(home, project).items["deploy"].manual == (word != "no")


@pytest.mark.parametrize(
    ("text", "manual"),
    [
        ("policy:\r\n  allow_implicit_invocation: False\r\n", True),
        ('policy: {"allow_implicit_invocation": false}', True),
        ("policy:\n  allow_implicit_invocation: true\n# allow_implicit_invocation: false", False),
    ],
)
def test_codex_keeps_a_skill_from_the_model_in_a_file_beside_it(home, project, text, manual):
    put(skill(project / ".agents/skills", "deploy").parent / "agents/openai.yaml", text)
    assert list_skills(home, project).items["deploy"].manual == manual


def test_claude_codes_skill_needs_no_description(home, project):
    put(project / ".claude/skills/check/SKILL.md", "# Check the build\n\nRun make.")
    assert list_skills(home, project).items["check"].description == "Check the build"
    (project / ".claude/skills/spy").mkdir()
    (project / ".claude/skills/spy/SKILL.md").symlink_to(put(home.parent / "diary.md", "Private"))
    assert [*list_skills(home, project).items] == ["check"]


def test_a_templates_restriction_is_told_and_becomes_rules(sent, home, project):
    put(project / CLAUDE / "t.md", "---\ndisallowed-tools: [Write, Edit]\n---\nLook")
    assert "do not use: Write, Edit" in sent("/t")
    assert denied_by("/t", home, project) == ("create", "write")
    put(project / CLAUDE / "t.md", "---\ndisallowed-tools: Bash mcp__db, python\n---\nLook")
    assert {*denied_by("/t", home, project)} == {"bash", "python", "mcp__db__*"}


def test_a_description_with_dialogues_hides_no_field(home, project):
    front = """name: critic
description: Use when: code was written. Examples:

<example>
Context: A change: small
user: "Done" she said
assistant: I will review it
</example>
tools:
  - Read
  - mcp__db
skills: [pdf, web]
maxTurns: 7
effort: high"""
    put(project / ".claude/agents/review/deep/x.md", f"---\n{front}\n---\nBody")
    put(project / ".claude/agents/README.md", "About these")
    vouch(home, project)
    (found,) = list_roles(home, project).items.values()
    assert (found.description, found.trusted) == ("Use when: code was written.", True)
    assert (found.tools, found.skills) == (("read", "mcp__db__*"), ("pdf", "web"))
    assert (found.max_steps, found.think) == (7, "high")


@pytest.mark.parametrize(
    ("front", "tools", "without"),
    [
        ("tools: Read Grep", ("read", "grep"), ()),
        ('tools: ["Bash(*)", "KillShell"]', ("bash", "job"), ()),
        ("tools: All tools", None, ()),
        ("tools: []", (), ()),
        ("allowed-tools: Read", ("read",), ()),
        ("disallowedTools: [Edit, mcp__db]", None, ("edit", "mcp__db__*", "apply_patch")),
        ("mode: subagent\ntools: {bash: false, read: true}", None, ("bash", "python")),
    ],
)
def test_tools_are_read_in_every_form(front, tools, without, home, project):
    role(home / "agents", "critic", front)
    found = list_roles(home, project).items["critic"]
    assert (found.tools, found.ceiling.without_tools) == (tools, without)
    assert role_problems(home, project) == []


def test_fields_that_matter_and_are_not_used_are_named_together(home, project):
    for name in "ab":
        role(home / "agents", name, "model: haiku\ncolor: red")
    role(home / "agents", "c", "model: inherit\nhooks: {Stop: [x]}\ntools: Read, Agent(a), LSP")
    said = role_problems(home, project)
    assert len(said) == 4 and "`model`" in said[0] and "(a.md, b.md)" in said[0]
    assert "c.md: `hooks`" in said[1] and "agent(a)" in said[2] and "LSP" in said[3]


def test_no_layer_lifts_what_a_role_takes_away(home, project):
    role(home / "agents", "critic", "disallowedTools: Write")
    role(project / ".claude/agents", "critic", "disallowedTools: Task")
    assert list_roles(home, project).items["critic"].ceiling.without_tools == ("write", "agent")
