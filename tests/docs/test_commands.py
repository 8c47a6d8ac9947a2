"""The manual's command lines are ones that `treadle` takes. None of them is run."""

import re
import shlex
from itertools import takewhile

import click
import pytest

from tests.docs.pages import PAGES, blocks, inline, tokens
from treadle.cli.main import treadle

COMMAND = re.compile(r"^(?:\w+=\S+ +)*treadle\b(.*)", re.MULTILINE)


def words(line):
    return list(takewhile(lambda word: word not in ("|", ">"), shlex.split(line, comments=True)))


def resolve(arguments):
    """The command that the arguments name, and the rest of them."""
    command, context = treadle, click.Context(treadle)
    if not arguments or arguments[0].startswith("-"):
        arguments = ["tui", *arguments]
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        if (command := command.get_command(context, name)) is None:
            raise click.UsageError(f"there is no command {name}")
    return command, arguments


def parse(line):
    command, arguments = resolve(words(line))
    command.make_context(command.name, arguments)


def mention(line):
    """Prose may leave out arguments and values, so only the names are checked."""
    command, arguments = resolve(words(line))
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    if unknown := {word for word in arguments if word.startswith("--")} - flags:
        raise click.UsageError(f"there is no option {unknown}")


def faults(check, lines):
    for page, line in lines:
        try:
            check(line)
        except click.ClickException as error:
            yield f"{page.name}: treadle{line}: {error.format_message()}"


@pytest.fixture(autouse=True)
def any_path_exists(monkeypatch, project):
    monkeypatch.chdir(project)
    for kind in (click.Path, click.File):
        monkeypatch.setattr(kind, "convert", lambda self, value, parameter, context: value)


def test_every_command_in_a_shell_block_parses():
    lines = [(page, line) for page, block in blocks("sh") for line in COMMAND.findall(block)]
    assert lines
    assert list(faults(parse, lines)) == []


def test_every_command_in_prose_exists_with_its_flags():
    lines = [
        (page, token.content.removeprefix("treadle"))
        for page in PAGES
        for token in inline(page)
        if token.type == "code_inline" and re.match(r"treadle [a-z-]", token.content)
    ]
    assert lines
    assert list(faults(mention, lines)) == []


def test_no_command_hides_in_a_block_of_another_language():
    fences = [token for page in PAGES for token in tokens(page) if token.type == "fence"]
    assert [t.content for t in fences if t.info != "sh" and COMMAND.match(t.content)] == []


@pytest.mark.parametrize(
    "line", ["rnu x", "run --untl x y", "run --mode fast x", "send only-one", "loop ad x"]
)
def test_a_wrong_command_is_noticed(line):
    with pytest.raises(click.UsageError):
        parse(line)
