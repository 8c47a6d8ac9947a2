"""Every test has a scrubbed environment and a home of its own."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Treadle's home, inside a temporary HOME."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    user = tmp_path / "user"
    user.mkdir()
    scrubbed = {
        "PATH": path,
        "HOME": str(user),
        "LANG": "C.UTF-8",
        "TREADLE_HOME": str(user / ".treadle"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.invalid",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.invalid",
    }
    for name, value in scrubbed.items():
        monkeypatch.setenv(name, value)
    return user / ".treadle"


@pytest.fixture
def project(tmp_path):
    """An empty working directory."""
    path = tmp_path.resolve() / "project"
    path.mkdir()
    return path


@pytest.fixture
def shared():
    """The folder of outside data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the ../shared folder")
    return SHARED
