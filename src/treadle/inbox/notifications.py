"""Tells the user of what is new in the inbox, through the `[notify]` command or webhook."""

import time
from contextlib import suppress

import msgspec

from treadle.core.errors import Settled
from treadle.core.text import one_line
from treadle.hooks import delivery
from treadle.inbox.items import MAX_REASON_CHARS, item
from treadle.runtime.effects import named_job
from treadle.runtime.environment import Place
from treadle.runtime.runtime import Runtime
from treadle.settings.hooks import Target
from treadle.store import findings, firings, spend
from treadle.store.findings import Finding


async def announce(runtime: Runtime) -> bool:
    """Gives new items to the home's `[notify]`, and says whether there were any.

    A crash neither loses nor repeats one.
    """
    place = runtime.place(runtime.home)
    if (target := place.config.notify) is None:
        return False
    ids = await runtime.db.read(findings.unannounced, runtime.keepers.home)
    for id in ids:
        await _announce(runtime, place, target, id)
    return bool(ids)


async def _announce(runtime: Runtime, place: Place, target: Target, id: str) -> None:
    db = runtime.db
    if not await db.write(findings.claim_announcement, id, runtime.keepers.home):
        return
    with suppress(Settled):
        payload = msgspec.to_builtins(await item(runtime, id))
        job = await named_job(runtime, f"notify-{id}")
        await delivery.send(job, target, payload, place, runtime.home)
        if (reply := await delivery.reply_of(job)).outcome != "ok":
            said = place.clean_text(one_line(f"{reply.ending} {reply.text}", MAX_REASON_CHARS))
            await db.write(findings.file, _undelivered(said))
    await db.write(findings.mark_announced, id)


def _undelivered(reason: str) -> Finding:
    """Failures share one alert. Its evidence is the day, so a dismissal holds until the next."""
    now, text = time.time(), f"A notification was not delivered: {reason}"
    about = ("[notify]", firings.ALERT_KEY, text, spend.today(), "")
    return Finding(findings.new_id(), "alert", *about, "", None, now, now)
