"""What every effect goes through, be it a tool's call, a check, a merge or a hook's command."""

from treadle.core.grant import Action
from treadle.jobs.job import Job
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.store import named_jobs


async def before_effect(session: Session, name: str, action: Action) -> None:
    """Lets every feature prepare for a change to the world, as undo does with a snapshot.

    `name` is the id of the call or, where there is none, the caller's name for the occasion.
    """
    for feature in session.feature_set.using("before_effect"):
        await feature.before_effect(name, action)


async def named_job(
    runtime: SharedResources, key: str, session: str = named_jobs.NO_SESSION
) -> Job:
    """The job of a key that is worked out anew after a crash, and that must still run only once.

    It is reserved the first time. The store remembers that, whatever becomes of its folder.
    """
    job = runtime.job_client.job(key)
    if not await runtime.db.read(named_jobs.has, session, key):
        job.reserve()
        await runtime.db.write(named_jobs.add, session, key)
    return job
