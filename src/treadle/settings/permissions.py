"""The allow rules that the answer `always` has stored: a file for each project, in the home."""

from collections.abc import Iterable
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.core.grant import Rule
from treadle.settings.project import project_root
from treadle.settings.validation import read_text
from treadle.util.files import digest


def file_for(home: Path, cwd: Path) -> Path:
    root = project_root(cwd)
    return home / "permissions" / f"{root.name[:40]}-{digest(root, 16)}.txt"


def remembered(home: Path, cwd: Path) -> tuple[str, ...]:
    path = file_for(home, cwd)
    if not path.exists():
        return ()
    lines = (line.strip() for line in read_text(path).split("\n"))
    try:
        return tuple(str(Rule.parse(line)) for line in lines if line and not line.startswith("#"))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def remember(home: Path, cwd: Path, rules: Iterable[str]) -> None:
    """Stores allow rules. It appends, so that runners which store rules at once lose none."""
    path, known = file_for(home, cwd), remembered(home, cwd)
    if new := [rule for rule in rules if rule not in known]:
        path.parent.mkdir(exist_ok=True)
        # An editor may have left the last line without its ending.
        lead = "\n" if known or (path.exists() and path.stat().st_size) else ""
        with path.open("a", encoding="utf-8") as file:
            file.write(lead + "\n".join(new))
