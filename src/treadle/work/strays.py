"""Points out the new files that look like no part of the work."""

import re

from treadle.core.text import path_text
from treadle.workspace.git import SUBMODULE, Git

LARGE_BYTES = 1_000_000
# What editors, merges, tests and compilers leave behind, and secrets.
_LEFT_BEHIND = re.compile(
    r"(.*/)?((__pycache__|node_modules|htmlcov|\.\w+_cache|\.nyc_output|[^/]+\.egg-info)/.*"
    r"|[^/]*(\.(orig|rej|bak|backup|old|tmp|temp|swp|log|pid|prof|py[co]|o|class)|~)"
    r"|nohup\.out|a\.out|core\.\d+|\.DS_Store|\.coverage|\.env(\.local)?)",
    re.IGNORECASE,
)
# Deeper down, such names are often meant.
_SCRATCH = re.compile(
    r"\.?(te?mp|scratch|debug|repro(duce)?|try|foo|out(put)?)([-_.\d][^/]*)?|\.?(te?mp|scratch)/.*"
    r"|[^/]*[-_](out(put)?|results?|te?mp|copy)\.\w+|[^/]*\.(out|patch|diff)",
    re.IGNORECASE,
)
_TEST_DATA = re.compile(r"(.*/)?(fixtures?|test_?data|__snapshots__|golden)/.*", re.IGNORECASE)


def looks_stray(path: str, size: int) -> bool:
    if _TEST_DATA.fullmatch(path) and "__pycache__" not in path:
        return False
    if size > LARGE_BYTES and "lock" not in path.rpartition("/")[2].lower():
        return True
    return bool(_LEFT_BEHIND.fullmatch(path) or _SCRATCH.fullmatch(path))


def find_strays(git: Git, old: str, new: str) -> list[str]:
    """Lists the stray files among those that the second tree adds."""
    added = {
        path: after.id
        for path, (before, after) in git.tree_changes(old, new).items()
        if after and not before and after.mode != SUBMODULE
    }
    if not added:
        return []
    asked = "\n".join(added.values()).encode()
    sizes = git.text("cat-file", "--batch-check=%(objectsize)", input=asked).split("\n")
    found = (path for path, size in zip(added, sizes, strict=True) if looks_stray(path, int(size)))
    return [path_text(path) for path in found]
