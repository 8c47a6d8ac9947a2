"""Libraries that mock HTTP in tests, and that break when the variables name a proxy."""

import re
from contextlib import suppress
from pathlib import Path

from treadle.runtime.session import Session
from treadle.sandbox import network
from treadle.settings.project import project_root

MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt")
_LIBRARIES = re.compile(rb"""(?:^|["'\s])(?:nock|msw|httpretty|mocket|pook)\b""", re.IGNORECASE)
UNSET = f"unset {' '.join(network.PROXY_VARIABLES)}"
ADVICE = (
    "[This project mocks HTTP, which the sandbox's proxy can disturb, so the check was run again "
    f"after `{UNSET}`. Run its tests that way.]"
)


def may_be_disturbed(session: Session, directory: Path) -> bool:
    """Whether a confined command there has the proxy, in a project that uses such a library."""
    if network.networked(session) or network.offline(session):
        return False
    for folder in {directory, project_root(directory)}:
        for file in (path for name in MANIFESTS for path in folder.glob(name) if path.is_file()):
            with suppress(OSError):
                if _LIBRARIES.search(file.read_bytes()):
                    return True
    return False
