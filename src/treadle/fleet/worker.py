"""The fleet worker: it drives the sessions that Temporal hands it, until it is told to drain."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta
from importlib import import_module

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from treadle.clones import Workspace, owner_of
from treadle.core.errors import UsageError
from treadle.fleet.activity import BEAT, POLL_SECONDS, DriveActivity, has_effects
from treadle.fleet.capacity import PollWhileRoom, tuner
from treadle.fleet.relatives import StoredRelatives
from treadle.fleet.relay import keep_relaying
from treadle.fleet.workflow import SessionWorkflow, begun_queue, home_queue, named_queue
from treadle.fleet.workspace_sync import WorkspaceSync
from treadle.inbox.notifications import keep_announcing
from treadle.runtime.child_runs import top_of
from treadle.runtime.feature_hooks import FeatureHooks
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.store import sessions

ADDRESS = "TREADLE_TEMPORAL"
# With these variables, a session's commands could reach the server.
WITHHELD = "TEMPORAL_"
# A frozen worker swallows a task for each poll that it has open.
ONE_POLL = PollerBehaviorSimpleMaximum(1)
# A run imports these when it needs them, which would hold up every session on a worker.
PRELOADED = (
    "kernel.feature",
    "policy.command_rules",
    "policy.dangerous_commands",
    "runtime.compaction.feature",
    "runtime.prompt_context",
    "sandbox.feature",
    "subagents.feature",
    "teams.feature",
    "teams.room",
    "util.http",
    "work.feature",
)

logger = logging.getLogger(__name__)


async def work(
    runtime: Runtime, queues: Sequence[str], ended: asyncio.Event, drain_seconds: float
) -> None:
    """Drives the sessions of these queues until `ended` is set.

    It then returns once the sessions can go on elsewhere, or the time is up.
    """
    client = await _connect(runtime)
    for name in PRELOADED:
        import_module(f"treadle.{name}")
    make_worker(runtime, ended)
    named = set(map(named_queue, queues))
    polls = {each: PollWhileRoom(runtime.slots) for each in {*named, *map(begun_queue, queues)}}
    drives = DriveActivity(runtime, ended, polls)
    workers = [
        Worker(
            client,
            task_queue=queue,
            workflows=[SessionWorkflow] if queue in named else [],
            activities=[drives.drive],
            tuner=tuner(polls.get(queue)),
            # A cached workflow's tasks would wait for this worker after its death.
            max_cached_workflows=0,
            workflow_task_poller_behavior=ONE_POLL,
            activity_task_poller_behavior=ONE_POLL,
            max_heartbeat_throttle_interval=BEAT,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        )
        for queue in (*polls, home_queue(runtime.job_client.home))
    ]
    async with asyncio.TaskGroup() as tasks:
        for worker in workers:
            tasks.create_task(worker.run())
        relay = tasks.create_task(keep_relaying(runtime, client))
        # A fleet need not have a daemon, and its alerts must reach somebody all the same.
        announcing = tasks.create_task(keep_announcing(runtime))
        logger.info("working", extra={"queues": list(queues), "home": str(runtime.home)})
        await ended.wait()
        logger.info("draining")
        relay.cancel()
        handing_over = tasks.create_task(_hand_over(runtime))
        shutdowns = (worker.shutdown() for worker in workers)
        await asyncio.gather(*shutdowns, drives.drained(drain_seconds))
        announcing.cancel()
        handing_over.cancel()


def make_worker(runtime: Runtime, draining: asyncio.Event) -> None:
    """Makes an ordinary runtime a worker's."""
    usual = runtime.features

    def features(session: Session) -> Sequence[FeatureHooks]:
        if session.row.kind == sessions.CONSULT:
            return usual(session)
        owner = owner_of(session)
        if owner.row.parent and not Workspace.of(owner.row.settings).is_in(runtime):
            # It is only being ended. Its directory may be another session's.
            return []
        # It pushes what the others have left, and is the last to be asked before an effect.
        return [*usual(session), WorkspaceSync(session, draining)]

    runtime.features, runtime.may_drive = features, lambda root: True
    runtime.relatives = runtime.shared(StoredRelatives)
    runtime.env = {k: v for k, v in runtime.env.items() if not k.startswith(WITHHELD)}


async def _connect(runtime: Runtime) -> Client:
    if not (address := runtime.env.get(ADDRESS, "").strip()):
        raise UsageError(f"{ADDRESS} is not set", "Set it to the Temporal server's HOST:PORT.")
    try:
        config = ClientConfig.load_client_connect_config(
            disable_file=True, override_env_vars=runtime.env
        )
        config["target_host"] = address
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        hint = f"Start it, or correct {ADDRESS}."
        raise UsageError(f"cannot reach Temporal at {address}: {error}", hint) from None


async def _hand_over(runtime: Runtime) -> None:
    """Lets go of each unit once another machine could take it without asking a question."""
    while True:
        drivers = list(runtime.drivers.values())
        for driver in drivers:
            await driver.session.settled()
        tops = {driver: top_of(runtime, driver.session.id) for driver in drivers}
        busy = {tops[driver] for driver in drivers if has_effects(driver.session.state)}
        for driver in drivers:
            if tops[driver] not in busy:
                driver.pause()
        await asyncio.sleep(POLL_SECONDS)
