import pytest

from tests.jobs.support import open_keepers, shell
from treadle.jobs import wakeup_reader


@pytest.fixture
async def job_client(home):
    async with open_keepers(home / "jobs") as job_client:
        yield job_client


@pytest.fixture
def start(job_client, project):
    async def start(command, key="one", **options):
        job = job_client.job(key)
        await job.start(shell(command, project, **options))
        return job

    return start


@pytest.fixture
def quick_recheck(monkeypatch):
    """For tests that kill a keeper, which then rings no bell."""
    monkeypatch.setattr(wakeup_reader, "RECHECK_SECONDS", 0.05)
