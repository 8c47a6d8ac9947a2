import asyncio

from treadle.jobs.client import JobClient
from treadle.testing import call, say


def cell(code, **arguments):
    return call("python", code=code, **arguments)


def kernels(home):
    """The jobs of the kernels that still run."""
    job_client = JobClient(home / "jobs")
    jobs = (job_client.job(path.name) for path in home.glob("jobs/kernel-*"))
    return [job for job in jobs if not job.state().gone]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def asked(model, word="ASK"):
    return [request.first for request in model.requests if request.first.startswith(word)]


def echo(request):
    return say(request.first.lower())
