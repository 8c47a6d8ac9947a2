"""The rules of docs/architecture.md that the import contracts cannot state."""

import ast
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import treadle
from treadle.core.keys import Option

SOURCE = Path(treadle.__file__).parent
KEYS = """
import importlib, json, sys
from treadle.core.keys import NOTES, OPTIONS, Survives
from treadle.settings.options import Options

def unusual():
    options = [name for name, key in OPTIONS.items() if key.survives]
    return sorted(options + [name for name, key in NOTES.items() if key.survives != Survives.UNDO])

import treadle.app.registry
early = unusual()
for name in sys.argv[1:]:
    importlib.import_module(name)
print(json.dumps([early, unusual(), sorted(Options.__annotations__.keys() - OPTIONS.keys())]))
"""


@cache
def modules():
    paths = SOURCE.rglob("*.py")
    return {str(path.relative_to(SOURCE)): path.read_text() for path in paths}


def users_of(*attributes, on):
    """The modules that have `on.attribute`, alone or after other names."""
    texts = {name: text for name, text in modules().items() if any(a in text for a in attributes)}
    return {
        name
        for name, text in texts.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute)
        and node.attr in attributes
        and ast.unparse(node.value).rpartition(".")[2] == on
    }


def test_one_module_takes_leases():
    assert users_of("acquire", on="sessions") == {"sessions/lease.py"}


def test_the_app_only_wires():
    assert len([name for name in modules() if name.startswith("app/")]) <= 12


@pytest.mark.slow
def test_what_survives_is_known_to_every_process_and_each_option_has_an_owner():
    declaring = [name for name, text in modules().items() if "Option[" in text or "Note[" in text]
    names = [
        f"treadle.{name[:-3].replace('/', '.')}".removesuffix(".__init__") for name in declaring
    ]
    printed = subprocess.check_output([sys.executable, "-c", KEYS, *names])
    early, late, unowned = json.loads(printed)
    assert "todo" in early and early == late
    assert unowned == []


def test_a_name_is_declared_once():
    with pytest.raises(ValueError, match="declared twice"):
        Option[str]("model")
