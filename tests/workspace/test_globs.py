import pytest

from treadle.core.errors import ToolError
from treadle.workspace.globs import Glob

PATHS = ["a.py", "src/a.py", "src/x/b.c"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*.py", ["a.py", "src/a.py"]),
        ("./*.py", ["a.py"]),
        ("src/*", ["src/a.py"]),
        ("src/", ["src/a.py", "src/x/b.c"]),
        ("src/**/?.{py,{c,h}}", ["src/a.py", "src/x/b.c"]),
        ("!*.py", ["src/x/b.c"]),
        ("/top/src/*", ["src/a.py"]),
        ("**/top/**", []),
        ("[", []),
    ],
)
def test_a_glob_picks_paths(pattern, matched):
    assert [path for path in PATHS if Glob(pattern, "/top").matches(f"/top/{path}")] == matched


@pytest.mark.parametrize("pattern", ["{a,b}" * 50, "*" * 2000])
def test_an_enormous_glob_is_refused(pattern):
    with pytest.raises(ToolError, match="The glob"):
        Glob(pattern)
