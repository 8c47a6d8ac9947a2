"""/status and /version."""

import asyncio
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from treadle.client import queries
from treadle.core.errors import TreadleError, UsageError
from treadle.core.grant import RunSettings
from treadle.core.text import counted, dollars
from treadle.daemon.discovery import address_of
from treadle.goals.terms import terms_of
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.runtime.settings_change import described
from treadle.settings import config
from treadle.slash.context import CommandContext, SlashResult
from treadle.transcript import markdown as md
from treadle.workspace.git import checkout_of, open_checkout


async def version(context: CommandContext, arguments: str) -> SlashResult:
    python = f"Python {platform.python_version()} on {platform.system()}"
    return SlashResult(md.text(f"treadle {metadata.version('treadle')}, {python}"))


async def status(context: CommandContext, arguments: str) -> SlashResult:
    row, workspace = await context.stored(), await context.workspace()
    facts: dict[str, object] = {"Session": "none yet"}
    if row:
        now = await queries.status(context.runtime, row.id)
        facts = {
            "Session": f"{row.id}, {row.shown_status}",
            "Title": row.title,
            "Cost": dollars(now.spent.shown_cost).removeprefix("cost "),
            "Jobs": now.jobs and f"{len(now.jobs)} running",
            "Waits for you": now.questions and counted(len(now.questions), "question"),
        }
    facts |= {"Directory": workspace, "Branch": await asyncio.to_thread(_branch, workspace)}
    try:
        facts |= await _of_settings(context, await context.next_settings())
    except UsageError as error:
        facts["Model"] = error.message
    facts |= {
        "Config": ", ".join(map(str, config.files(context.home, context.cwd))) or "the defaults",
        "Daemon": "running" if address_of(context.home) else "not running",
        "Version": metadata.version("treadle"),
    }
    lines = (f"- {name}: {md.text(value)}" for name, value in facts.items() if value)
    more = "`/context` shows what fills the window, and `/cost` the tokens."
    return SlashResult(md.joined("\n".join(lines), more))


async def _of_settings(context: CommandContext, settings: RunSettings) -> dict[str, object]:
    named = described(settings)
    return {
        "Model": named["model"],
        "Think": named["think"],
        "Tier": settings.tier,
        "Mode": named["mode"],
        "Sandbox": await _sandbox(context, settings),
        "Goal": terms_of(settings).conditions().replace("\n", " "),
    }


async def _sandbox(context: CommandContext, settings: RunSettings) -> str:
    if not context.environment().config.sandbox.enabled:
        return "turned off in the config"
    if isinstance(found := await asyncio.to_thread(detect), Missing):
        return "none works here: `/doctor` says why"
    return "not used in this mode" if settings.grant.mode == "full" else found.name


def _branch(workspace: Path) -> str | None:
    with suppress(TreadleError):
        if top := checkout_of(workspace):
            return open_checkout(top).current_branch()
    return None
