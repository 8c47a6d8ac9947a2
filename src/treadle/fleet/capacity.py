"""Has a worker ask Temporal for a session only while it has room for one.

The room is the runner's own slots, so all queues share it. A session that only waits takes none.
"""

import asyncio
from contextlib import suppress

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

from treadle.runtime.concurrency import Slots

# A workflow's own tasks are short. A worker has no local activities and no Nexus operations.
OTHER_SLOTS = FixedSizeSlotSupplier(100)
# Sessions that only wait keep their activities.
ANY_NUMBER = FixedSizeSlotSupplier(100_000)


class PollWhileRoom(CustomSlotSupplier):
    """Permits one poll of a queue at a time, and the next once what that brought has its slot."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._loop = asyncio.get_running_loop()
        self._polling: SlotPermit | None = None

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while self._polling or not self._slots.free:
            await self._slots.freed.wait()
        self._polling = SlotPermit()
        return self._polling

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """The activity says so itself, by `poll_ended`."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        def release() -> None:
            if self._polling is ctx.permit:
                self.poll_ended()

        # Temporal calls this on a thread of its own, even after the loop has closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(release)

    def poll_ended(self) -> None:
        self._polling = None
        self._slots.freed.fire()


def tuner(polls: PollWhileRoom | None) -> WorkerTuner:
    return WorkerTuner.create_composite(
        workflow_supplier=OTHER_SLOTS,
        activity_supplier=polls or ANY_NUMBER,
        local_activity_supplier=OTHER_SLOTS,
        nexus_supplier=OTHER_SLOTS,
    )
