import pytest

from tests.settings.support import PNG, put, skill
from treadle.core.content import Image
from treadle.core.errors import UsageError
from treadle.core.grant import Grant, Rules
from treadle.sessions.prompts import MAX_ATTACHED, expand, images_from

GRANT = Grant(rules=Rules(deny=("read(.env)",), ask=("read(*.pem)",)))


@pytest.fixture
def typed(home, project):
    return lambda prompt: expand(prompt, home, project, GRANT)


@pytest.mark.parametrize(
    "prompt", ["@a.py", "see @a.py.", "(@a.py)", "@a.py's bug, in @./a.py", 'fix "@a.py"']
)
def test_a_named_file_is_attached_once(prompt, typed, project):
    put(project / "a.py", b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert typed(prompt).text == f'{prompt}\n\n<file path="a.py">\none\ntwo\n</file>'


@pytest.mark.parametrize("name", ["prompts/leak.md", "skills/leak/SKILL.md"])
def test_a_denied_file_is_no_template_or_skill(name, home, project):
    secret = put(project / "private/notes.md", "---\ndescription: d\n---\nhunter2")
    (link := project / ".treadle" / name).parent.mkdir(parents=True)
    link.symlink_to(secret)
    with pytest.raises(UsageError, match="deny rule"):
        expand("/leak", home, project, Grant(rules=Rules(deny=("read(private/)",))))


@pytest.mark.parametrize("prompt", ['@"my notes"', r"@my\ notes"])
def test_a_name_can_have_spaces(prompt, typed, project):
    put(project / "my notes", "noted")
    assert "noted" in typed(prompt).text


@pytest.mark.parametrize(
    "prompt",
    [
        "mail me@example.com",
        "@test\ndef check(): ...",
        "@test(1)",
        "use `x @test` here",
        "```\n@test\n```",
        "ask @nobody about @src and @\0",
        "/usr/bin is full",
        "/unknown command",
        "@" + "x" * 100_000,
    ],
    ids=range(9),
)
def test_what_only_looks_like_a_mention_or_command_stays(prompt, typed, project):
    for name in ("example.com", "test", "src/x"):
        put(project / name, "content")
    assert typed(prompt).text == prompt


@pytest.mark.parametrize("name", [".env", "link", "key.pem"])
def test_rules_hold_a_file_back(name, typed, project):
    put(project / "key.pem", "secret")
    (project / "link").symlink_to(put(project / ".env", "secret"))
    text = typed(f"@{name}").text
    assert "secret" not in text and f"[{name} is not attached: the rule read(" in text


def test_large_binary_and_surplus_files_are_only_named(typed, project):
    put(project / "0", "x" * 1_000_000)
    put(project / "1", b"\0\1")
    for number in range(2, MAX_ATTACHED + 1):
        put(project / str(number), "text")
    text = typed(" ".join(f"@{number}" for number in range(MAX_ATTACHED + 1))).text
    assert "0 is not attached: it is over" in text and "1 is not attached: it is binary" in text
    assert text.count("<file") == MAX_ATTACHED - 2 and text.endswith("are attached.]")


def test_a_template_can_name_files_and_images(typed, project):
    put(project / ".claude/commands/look.md", "Look at @$1")
    put(project / "shot.png", PNG)
    message = typed("/Look shot.png")
    assert (message.text, message.images) == ("Look at @shot.png", (Image("image/png", PNG),))


def test_a_broken_template_is_an_error_and_not_a_prompt(typed, home):
    put(home / "prompts/fix.md", "---\nunclosed")
    with pytest.raises(UsageError, match=r"fix\.md"):
        typed("/fix it")


def test_a_skill_can_be_called_by_name(typed, home):
    skill(home / "skills", "pdf")
    text = typed("/pdf merge these").text
    assert "merge these" in text and "Steps of pdf." in text and f"{home}/skills/pdf" in text


@pytest.mark.parametrize("images", [[b"text"], ["missing.png"], ["."], [PNG[:45]], "a.png"])
def test_a_bad_image_is_refused(images, project):
    with pytest.raises(UsageError, match="image"):
        images_from(images, project)
