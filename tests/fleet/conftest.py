import pytest

from tests.fleet.rig import Fleet, TemporalServer


@pytest.fixture
def temporal(tmp_path):
    with TemporalServer(tmp_path) as server:
        yield server


@pytest.fixture
def fleet(tmp_path, database_url, temporal):
    with Fleet(tmp_path, database_url, temporal) as fleet:
        yield fleet


@pytest.fixture
async def runtime(fleet):
    async with fleet.runtime() as runtime:
        yield runtime
