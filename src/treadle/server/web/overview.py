"""The pages that span all sessions: the inbox with its report, spend, and settings."""

from datetime import date, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from aiohttp import web

from treadle.client import queries
from treadle.daemon import devices
from treadle.inbox import report
from treadle.loops.schedule import parse_since
from treadle.onboarding import doctor
from treadle.server.routing import HttpCall
from treadle.server.web.access import cookie_of
from treadle.server.web.rendering import page, respond
from treadle.server.web.sessions import known_folders
from treadle.sessions import statistics
from treadle.sessions.validation import working_directory
from treadle.settings.config import effective, untrusted_notice
from treadle.settings.roles import list_roles
from treadle.settings.skills import list_skills
from treadle.teams.manager.operations import list_projects

Days = Annotated[int, msgspec.Meta(ge=1, le=366)]
# Of the items, and of each section of the report.
MAX_SHOWN = 30


async def inbox_page(call: HttpCall, since: str = "1d") -> web.Response:
    found = await report.report(call.runtime, parse_since(since))
    items = found.waiting[:MAX_SHOWN]

    titles = await queries.root_titles(call.runtime, {item.session or "" for item in items})
    return respond("inbox", report=found, items=items, titles=titles, since=since, most=MAX_SHOWN)


async def spend_page(call: HttpCall, days: Days = 30) -> web.Response:
    total, parts = await statistics.stats(call.runtime, ["day", "model", "project"], days)
    calendar = [(date.today() - timedelta(ago)).isoformat() for ago in reversed(range(days))]
    costs = {by: {each.name: each.cost_usd for each in found} for by, found in parts.items()}
    return respond(
        "spend",
        total=total,
        days=days,
        daily={day: costs["day"].get(day) or 0.0 for day in calendar},
        models=costs["model"],
        projects=costs["project"],
        loops=await statistics.cost_by_loop(call.runtime, calendar[0]),
    )


async def settings_page(call: HttpCall, cwd: str = "") -> web.Response:
    runtime = call.runtime
    folder = _folder(call, cwd)
    environment = runtime.environment(folder)
    values = effective(environment.config, environment.env)
    return respond(
        "settings",
        cwd=cwd,
        folders=await known_folders(call),
        values={key: (msgspec.json.encode(v).decode(), at) for key, (v, at) in values.items()},
        notice=untrusted_notice(environment.config),
        projects=await list_projects(runtime),
        roles=list_roles(runtime.home, folder).items,
        skills=list_skills(runtime.home, folder).items,
        # A server's arguments and address may hold a key.
        servers={name: each.command or "remote" for name, each in environment.config.mcp.items()},
        devices=await devices.listed(runtime),
        own=await devices.recognise(runtime, cookie_of(call)),
    )


async def doctor_page(call: HttpCall, cwd: str = "") -> web.Response:
    """Shows the doctor's checks, apart from the settings since they read the whole store."""
    return respond("doctor", findings=await doctor.run_checks(call.runtime, _folder(call, cwd)))


def _folder(call: HttpCall, cwd: str) -> Path:
    return working_directory(cwd) if cwd else call.runtime.home


ROUTES = [
    page("/", inbox_page),
    page("/spend", spend_page),
    page("/settings", settings_page),
    page("/settings/doctor", doctor_page),
]
