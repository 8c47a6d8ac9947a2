import io
import json

import pytest

from treadle.app.records.importing import import_session
from treadle.store import log


@pytest.fixture
def runtime(runner):
    return runner._runtime


@pytest.fixture
def state(runtime):
    return lambda id: runtime.db.read(log.load, id)


@pytest.fixture
def take_in(runtime, project):
    """Imports bytes, or a list of JSON lines, as the session `copy`."""

    async def take_in(data, id="copy", **options):
        if isinstance(data, list):
            data = "".join(json.dumps(line) + "\n" for line in data).encode()
        return await import_session(runtime, io.BytesIO(data), "file.jsonl", id, project, options)

    return take_in
