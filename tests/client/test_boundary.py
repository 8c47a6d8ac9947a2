"""An import contract keeps the store's modules from front ends, and this keeps its database."""

import re
from pathlib import Path

import treadle

FRONT_ENDS = ("cli", "slash", "tui", "acp", "server")


def test_no_front_end_reaches_the_database():
    source = Path(treadle.__file__).parent
    by_front_end = [list((source / name).rglob("*.py")) for name in FRONT_ENDS]
    assert all(by_front_end)
    found = [
        f"{path.relative_to(source)}: {line.strip()}"
        for paths in by_front_end
        for path in paths
        for line in path.read_text().splitlines()
        if re.search(r"\.db\b", line)
    ]
    assert found == [], "Add an operation to treadle.client, or to the feature that owns the rows."
