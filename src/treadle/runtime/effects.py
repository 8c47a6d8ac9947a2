"""A job whose key is worked out anew after a crash, and which must still run only once."""

from treadle.jobs.job import Job
from treadle.runtime.runtime import Runtime
from treadle.store import named_jobs


async def named_job(runtime: Runtime, key: str, session: str = named_jobs.NO_SESSION) -> Job:
    """Reserves it the first time. The store remembers that, whatever becomes of its folder."""
    job = runtime.keepers.job(key)
    if not await runtime.db.read(named_jobs.has, session, key):
        job.reserve()
        await runtime.db.write(named_jobs.add, session, key)
    return job
