"""Real keepers in a temporary home, and ways to watch real processes."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from treadle.jobs.client import JobClient
from treadle.jobs.job import Launch

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper or /proc")

# Shell that goes on until the test makes the file `go`.
GATE = "until [ -e go ]; do sleep 0.02; done"


@asynccontextmanager
async def open_keepers(folder):
    """On leaving, no command of the folder runs."""
    job_client = JobClient(folder)
    try:
        yield job_client
    finally:
        await asyncio.gather(*(job_client.job(job.name).stop() for job in folder.glob("[!.]*")))
        await job_client.close()


def shell(command, cwd, **options):
    return Launch(("bash", "-c", command), cwd, dict(os.environ), **options)


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


def ps(field, pid):
    listing = subprocess.run(["ps", "-o", f"{field}=", "-p", str(pid)], capture_output=True)
    return listing.stdout.decode().strip()


def runs(pid):
    return ps("stat", pid)[:1] not in ("", "Z")
