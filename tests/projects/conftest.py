"""The user of these tests has package managers that work, and none of our own packages."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.projects.sources import CACHE

# Read on import, before a test's environment is scrubbed.
FOR_INSTALLING = re.compile(
    r"SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT|CONDA_SSL_VERIFY"
    r"|(PIP|UV)_(EXTRA_)?INDEX_URL|UV_DEFAULT_INDEX|(NPM_CONFIG|YARN)_REGISTRY",
    re.IGNORECASE,
)
SETTINGS = {name: value for name, value in os.environ.items() if FOR_INSTALLING.fullmatch(name)}
# Rust's toolchains lie in the real home.
SETTINGS["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


@pytest.fixture(autouse=True)
def package_managers(home, monkeypatch):
    # These tests install packages, from the indexes that Treadle finds by itself.
    monkeypatch.delenv("CARGO_PROXY")
    ours = str(Path(sys.executable).parent)
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != ours]
    first = [str(CACHE / "bin"), str(Path(sys.base_prefix, "bin"))]
    for name, value in (SETTINGS | {"PATH": os.pathsep.join(first + path)}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def project(home):
    """In the user's home, where a confined command can read unless Treadle prevents it."""
    return home.parent.resolve() / "code/project"
