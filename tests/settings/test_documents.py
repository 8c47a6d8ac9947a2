"""Instructions, skills, templates and roles, as they are found and read."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.settings.support import SAVED, put, role, skill, vouch
from treadle.core.errors import UsageError
from treadle.core.grant import Grant, RunSettings
from treadle.settings.instructions import MAX_FILE_CHARS, read_instructions
from treadle.settings.roles import Role, list_roles, role_named, with_role
from treadle.settings.skills import list_skills, read_skill
from treadle.settings.templates import Template, list_templates


def test_instructions_go_from_the_home_down_to_the_working_directory(home, project):
    (project / ".git/objects").mkdir(parents=True)
    put(home / "AGENTS.md", "home")
    put(project.parent / "AGENTS.md", "above the repository")
    put(project / "AGENTS.md", "root")
    put(project / "CLAUDE.md", "also")
    put(project / "a/CLAUDE.md", "middle")
    put(project / "a/b/agents.md", "here")
    put(project / "a/b/c/AGENTS.md", "below")
    texts, problems = read_instructions(home, project / "a/b")
    above = "{0} is above the project. To use it, put @{0} in CLAUDE.local.md."
    above = above.format(project.parent / "AGENTS.md")
    assert ([*texts.values()], problems) == (["home", "root", "also", "middle", "here"], [above])


def test_long_instructions_are_cut_and_both_sides_are_told(home, project):
    path = put(project / "AGENTS.md", "x" * (MAX_FILE_CHARS + 1))
    texts, (problem,) = read_instructions(home, project)
    assert texts[path].endswith("x\n[Cut here. The rest is in the file.]")
    assert str(path) in problem


def test_a_link_to_a_secret_is_not_followed(home, project):
    (project / "AGENTS.md").symlink_to(put(home.parent / ".ssh/id_rsa", "secret"))
    (home / "AGENTS.md").parent.mkdir()
    (home / "AGENTS.md").symlink_to(put(home.parent / "dotfiles/agents.md", "mine"))
    texts, (problem,) = read_instructions(home, project)
    assert [*texts.values()] == ["mine"]
    assert "id_rsa" in problem


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_read_the_same_however_they_were_saved(save, home, project):
    text = "---\nname: x\ndescription: >\n  Café\n  menus.\ntools:\n  - read\n---\nOne\ntwo\n"
    for name in ("skills/x/SKILL.md", "agents/x.md", "prompts/x.md"):
        put(home / name, save(text))
    path = put(project / "AGENTS.md", save("One\ntwo\n"))
    assert read_instructions(home, project).texts == {path: "One\ntwo"}
    for read in (list_skills, list_roles, list_templates):
        _, description, _, body, *_ = read(home, project).items["x"]
        assert (description, body) == ("Café menus.", "One\ntwo")
    assert list_roles(home, project).items["x"].tools == ("read",)


def test_skills_come_from_every_folder_and_the_nearest_wins(home, project):
    users = [home / "skills", home.parent / ".agents/skills", home.parent / ".claude/skills"]
    projects = [project / name / "skills" for name in (".agents", ".claude", ".treadle")]
    for number, folder in enumerate(users + projects):
        skill(folder, f"s{number}")
        last = skill(folder, "shared")
    found, _ = list_skills(home, project)
    assert [*found] == ["s0", "s1", "s2", "s3", "s4", "s5", "shared"]
    assert found["shared"].path == last


def test_a_colon_in_a_description_is_accepted(home):
    path = skill(home, "pdf", "Use when: it is a PDF 📄", "argument-hint: [a] [b]\n")
    assert read_skill(path).description == "Use when: it is a PDF 📄"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("No front matter", "has no description"),
        ("---\ndescription: x\n", "no --- ends"),
        ('---\ndescription: "x\n  tools: read\n---\n', "not valid YAML"),
        ("---\n- x\n---\n", "key: value"),
    ],
)
def test_a_broken_skill_costs_only_itself(text, said, home, project):
    skill(home / "skills", "good")
    path = put(home / "skills/bad/SKILL.md", text)
    found, (problem,) = list_skills(home, project)
    assert [*found] == ["good"]
    assert str(path) in problem and said in problem


PIECES = [
    "description",
    "name",
    ": ",
    "\n",
    "  ",
    "- ",
    "[",
    "{",
    "&a ",
    "*a",
    "? ",
    "x",
    "!!",
    '"',
]
PIECES += ["\\ud800", "\\UFFFFFFFF", "\x07", "---"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_front_matter_gives_valid_text_or_a_message(home, pieces):
    with suppress(UsageError):
        path = put(home / "SKILL.md", f"---\ndescription: {''.join(pieces)}\n---\n")
        assert read_skill(path).description.encode()


def test_an_escape_that_is_half_a_character_becomes_valid_text(home):
    assert read_skill(skill(home, "x", '"a\\ud800"')).description == "a?"


@pytest.mark.parametrize(
    ("body", "arguments", "filled"),
    [
        ("Fix $1 in $2.", '12 "a b.py"', "Fix 12 in a b.py."),
        ("Do: $ARGUMENTS", "don't touch $1", "Do: don't touch $1"),
        ("$1 and $2", r"it's C:\x", r"it's and C:\x"),
        ("Under $10 or $1.50", "please", "Under $10 or $1.50\n\nplease"),
        ("Review $1 and $2", "a", "Review a and "),
    ],
)
def test_a_template_takes_its_arguments(body, arguments, filled):
    assert Template("t", "", None, body).filled(arguments) == filled


def test_front_matter_copied_from_a_page_has_its_spaces_back(home, project):
    role(home / "agents", "critic", "mode:\xa0read-only\ntools:\n\xa0\xa0-\xa0read")
    found = role_named(list_roles(home, project), "critic")
    assert (found.mode, found.tools) == ("read-only", ("read",))


def test_a_role_written_for_claude_code_works(home, project):
    front = "name: Critic\ntools: Read, Glob, Bash(git diff, log)\nmodel: sonnet\ncolor: red"
    role(project / ".claude/agents", "file", front + "\npermissionMode: plan\nthink: off")
    found = role_named(list_roles(home, project), "critic")
    assert found.tools == ("read", "find", "bash")
    assert found.ceiling.only == (("bash(git diff, log)",),)
    assert (found.model, found.mode, found.think) == (None, "read-only", "off")


@pytest.mark.parametrize(
    ("front", "said"),
    [
        ("mode: readonly", "Did you mean read-only"),
        ("disallowedTools: Bash(rm *", "without its pair"),
        ("tools: Read\nand: [x\n  disallowedTools: Bash", "not valid YAML"),
        ("maxTurns: many", "max_steps"),
        ("tools: [{read: true}]", "not a list"),
    ],
)
def test_a_role_whose_limits_cannot_be_kept_is_refused(front, said, home, project):
    role(home / "agents", "critic", front)
    with pytest.raises(UsageError, match=said):
        role_named(list_roles(home, project), "critic")


def test_a_project_replaces_the_users_role_only_once_trusted(home, project):
    mine, theirs = role(home / "agents", "critic"), role(project / ".treadle/agents", "critic")
    assert list_roles(home, project).items["critic"].path == mine
    vouch(home, project)
    assert list_roles(home, project).items["critic"].path == theirs


NARROW = RunSettings("/", "a/one", "http://a", grant=Grant("ask", ("read", "grep")))
WIDE = Role("r", "", None, "", False, "b/two", ("read", "bash"), "full")


@pytest.mark.parametrize(
    ("trusted", "may_widen", "grant", "model"),
    [
        (False, True, Grant("ask", ("read",)), ("a/one", "http://a")),
        (True, False, Grant("ask", ("read",)), ("b/two", None)),
        (True, True, Grant("full", ("read", "bash")), ("b/two", None)),
    ],
)
def test_only_a_trusted_role_picks_a_provider_or_widens(trusted, may_widen, grant, model):
    cast = with_role(NARROW, WIDE._replace(trusted=trusted), may_widen=may_widen)
    assert (cast.grant, (cast.model, cast.base_url)) == (grant, model)
