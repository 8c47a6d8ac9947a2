import pytest

from tests.jobs.support import open_keepers, shell
from treadle.jobs import wakeup_reader


@pytest.fixture
async def keepers(home):
    async with open_keepers(home / "jobs") as keepers:
        yield keepers


@pytest.fixture
def start(keepers, project):
    async def start(command, key="one", **options):
        job = keepers.job(key)
        await job.start(shell(command, project, **options))
        return job

    return start


@pytest.fixture
def quick_recheck(monkeypatch):
    """For tests that kill a keeper, which then rings no bell."""
    monkeypatch.setattr(wakeup_reader, "RECHECK_SECONDS", 0.05)
