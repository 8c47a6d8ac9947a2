import ast
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from treadle.server.wording import without_flags


@pytest.mark.parametrize(
    ("text", "worded"),
    [
        ("Use --max-tokens, or give a `price`.", "Use `max_tokens`, or give a `price`."),
        ("--until, --goal and --protect are long", "`until`, `goal` and `protect` are long"),
        ("It's at its limit (--max-steps 2).", "It's at its limit (`max_steps` 2)."),
        ("Follow it with `treadle show s, --follow`.", None),
        ("there is no session 'with --all'", None),
        ("the check failed: pytest --timeout 5", None),
        ("git said:\n  use --force", None),
    ],
)
def test_a_flag_becomes_a_field_and_a_command_stays(text, worded):
    assert without_flags(text) == (worded or text)


@given(st.lists(st.sampled_from(["with ", "--a-b", "--c", " ", "x", "\n", ", ", "'", "("])))
def test_only_the_spelling_of_flags_changes(parts):
    text = "".join(parts)
    assert re.sub("[-_`]", "", without_flags(text)) == text.replace("-", "")


@pytest.mark.slow
def test_no_error_that_the_server_can_give_keeps_a_flag():
    source, left = Path(treadle.__file__).parent, []
    for path in source.rglob("*.py"):
        if path.relative_to(source).parts[0] in ("cli", "tui"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "UsageError":
                for argument in node.args:
                    parts = getattr(argument, "values", [argument])
                    text = "".join(p.value if isinstance(p, ast.Constant) else "X" for p in parts)
                    if re.search(r"(?<![\w-])--[a-z]", re.sub("`.*?`", "", without_flags(text))):
                        left.append(text)
    assert not left, "\n".join(left)


async def test_the_api_names_a_field_where_the_command_line_names_a_flag(daemon):
    body = daemon.usual | {"prompt": "go", "options": {"remote": "origin"}}
    for headers, hint in (({}, "Add `fleet`."), ({"X-Treadle-Command-Line": "1"}, "Add --fleet.")):
        _, reply = await daemon.ask("POST", "/api/sessions", body, headers=headers)
        assert reply["hint"] == hint
