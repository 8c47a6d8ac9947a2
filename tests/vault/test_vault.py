import pytest

from tests.settings.support import put
from tests.teams.conftest import begin, task, team  # noqa: F401
from tests.teams.scene import git, make_repository, plan, seat_of, step
from treadle.core.errors import ToolError
from treadle.settings.tables import VaultConfig
from treadle.testing import call, say
from treadle.util.files import digest
from treadle.vault.storage import VaultFolder


@pytest.fixture
def vault(tmp_path, configure):
    path = tmp_path.resolve() / "vault"
    put(path / "Lessons/old.md", "Deploy on Friday\n")
    put(path / "diary.md", "private\n")
    put(path / ".obsidian/cache.md", "friday\n")
    make_repository(path)
    configure(f'[vault]\npath = "{path}"\nwrite = ["Lessons"]')
    return path


@pytest.fixture
def notes(vault, home):
    return VaultFolder(VaultConfig(str(vault), ("Lessons",)), home)


def write(path, content="new\n"):
    return call("vault_write", path=path, content=content)


async def test_a_note_is_found_read_and_committed_alone(vault, run, model):
    put(vault / "diary.md", "staged\n")
    git(vault, "add", "diary.md")
    look = call("vault_search", pattern="friday") + call("vault_read", path="Lessons/old.md")
    model.script(write("Lessons/old.md"), look, write("Lessons/old.md"), say("done"))
    await run(mode="auto")
    results = [m.text for m in model.requests[-1].messages if m.role == "tool"]
    assert "not as you last read it" in results[0]
    assert results[1].strip() == "Lessons/old.md:1:Deploy on Friday"
    assert git(vault, "show", "--name-only", "--format=") == "Lessons/old.md"
    assert git(vault, "status", "--short") == "M  diary.md"


@pytest.mark.parametrize(
    "name",
    ["diary.md", "Lessons/../diary.md", "Lessons/link.md", "Lessons/out/x.md", "Lessons/x.sh"],
)
def test_a_write_stays_in_the_allowed_folders(vault, notes, project, name):
    (vault / "Lessons/link.md").symlink_to(vault / "diary.md")
    (vault / "Lessons/out").symlink_to(project)
    with pytest.raises(ToolError):
        notes.locate(name, writing=True)


@pytest.mark.parametrize("got_to", ["nothing", "written", "staged", "committed"])
def test_a_save_that_was_cut_off_commits_once(vault, notes, got_to):
    path = vault / "Lessons/a*.md"
    put(vault / "Lessons/another.md", "mine")
    if got_to == "committed":
        notes.save(str(path), "new\n", None)
    elif got_to != "nothing":
        put(path, "new\n")
    if got_to == "staged":
        git(vault, "add", ":(literal)Lessons/a*.md")
    notes.save(str(path), "new\n", None)
    assert git(vault, "rev-list", "--count", "HEAD") == "2"
    assert git(vault, "status", "--short") == "?? Lessons/another.md"


def test_the_users_edit_to_the_same_note_is_not_committed_for_them(vault, notes):
    path = put(vault / "Lessons/old.md", "mine\n")
    with pytest.raises(ToolError, match="not committed"):
        notes.save(str(path), "mine\nmore\n", digest(b"mine\n"))
    assert path.read_text() == "mine\n"


@pytest.mark.parametrize(("mode", "status"), [("ask", "waiting"), ("read-only", "completed")])
async def test_the_mode_binds_a_write(vault, run, model, mode, status):
    model.script(write("Lessons/x.md"), say("done"))
    assert (await run(mode=mode)).status == status
    assert not (vault / "Lessons/x.md").exists()


@pytest.mark.slow
async def test_the_planner_saves_only_in_its_closing_turn(vault, team, task, model):  # noqa: F811
    def reply(request):
        if seat_of(request) != "planner":
            return say("done")
        if request.step == 0:
            return write("Lessons/early.md") + plan(step("a", review=False))
        closing = request.messages[-1].role == "user"
        return write("Lessons/late.md") if closing else say("ok")

    model.respond(reply)
    assert (await task()).status == "completed"
    assert git(vault, "ls-files", "Lessons").split() == ["Lessons/late.md", "Lessons/old.md"]


def test_a_note_that_git_would_encrypt_is_not_committed_in_the_clear(vault, notes):
    put(vault / ".gitattributes", "*.md filter=crypt\n")
    git(vault, "config", "filter.crypt.clean", "tr a-z n-za-m")
    with pytest.raises(ToolError, match="filter"):
        notes.save(str(vault / "Lessons/x.md"), "secret\n", None)
    assert not (vault / "Lessons/x.md").exists()


def test_a_note_that_git_ignores_is_not_left_half_saved(vault, notes):
    put(vault / ".gitignore", "drafts/\n")
    with pytest.raises(ToolError, match="ignores"):
        notes.save(str(vault / "Lessons/drafts/x.md"), "new\n", None)
    assert not (vault / "Lessons/drafts").exists()
