import re
from importlib import import_module
from pathlib import Path

import treadle
from treadle.core.regex import lazy_compile


def test_a_pattern_is_compiled_at_its_first_use_and_with_its_flags():
    assert lazy_compile("(").pattern == "("
    pattern = lazy_compile(rb"a+", re.IGNORECASE)
    assert [pattern.sub(b"-", b"bAab"), pattern.sub(b"", b"a")] == [b"b-b", b""]


def test_every_modules_patterns_compile():
    top, kind = Path(treadle.__file__).parent, type(lazy_compile(""))
    files = [file for file in top.rglob("*.py") if "lazy_compile(" in file.read_text()]
    names = [".".join(file.relative_to(top.parent).with_suffix("").parts) for file in files]
    values = [value for name in names for value in vars(import_module(name)).values()]
    assert [each.groups for each in values if isinstance(each, kind)]
