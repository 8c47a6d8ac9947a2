"""The page of settings: devices, projects, the config that applies, and the doctor."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from treadle.core.errors import UsageError
from treadle.daemon import devices
from treadle.onboarding import doctor
from treadle.server.routing import Body, HttpCall
from treadle.server.web.access import cookie_of
from treadle.server.web.rendering import PageUpdate, change, page, respond
from treadle.server.web.sessions import known_folders
from treadle.server.web.submit import absolute
from treadle.sessions.validation import working_directory
from treadle.settings.config import effective, untrusted_notice
from treadle.settings.roles import list_roles
from treadle.settings.skills import list_skills
from treadle.teams.manager import operations as manager

LOOPBACK = ("127.0.0.1", "::1", "localhost")


class NewLink(Body, frozen=True):
    url: str


class NewProject(Body, frozen=True):
    cwd: str
    name: str = ""


class ShownProject(Body, frozen=True):
    path: str


async def settings_page(call: HttpCall, cwd: str = "") -> web.Response:
    runtime = call.runtime
    try:
        config, error = _config(call, cwd), None
    except UsageError as fault:
        config, error = None, fault
    return respond(
        "settings",
        cwd=cwd,
        config=config,
        error=error,
        folders=await known_folders(call),
        projects=await manager.list_projects(runtime),
        devices=await devices.listed(runtime),
        own=await devices.recognise(runtime, cookie_of(call)),
        hosts=sorted(call.backend.hosts),
    )


def _config(call: HttpCall, cwd: str) -> dict[str, Any]:
    """Reads all that comes from the user's files, which may have a mistake."""
    home, folder = call.runtime.home, _folder(call, cwd)
    environment = call.runtime.environment(folder)
    values = effective(environment.config, environment.env)
    return {
        "settings": {key: (msgspec.json.encode(v).decode(), at) for key, (v, at) in values.items()},
        "notice": untrusted_notice(environment.config),
        "roles": list_roles(home, folder).items,
        "skills": list_skills(home, folder).items,
        # A server's arguments and address may hold a key.
        "servers": {
            name: each.command or "remote" for name, each in environment.config.mcp.items()
        },
    }


async def doctor_page(call: HttpCall, cwd: str = "") -> web.Response:
    """Shows the doctor's checks, apart from the settings since they read the whole store."""
    return respond("doctor", findings=await doctor.run_checks(call.runtime, _folder(call, cwd)))


def _folder(call: HttpCall, cwd: str) -> Path:
    return working_directory(cwd) if cwd else call.runtime.home


async def new_link(call: HttpCall, body: NewLink) -> PageUpdate:
    """Shows a link, and its QR code, that signs one more device in."""
    import segno

    origin = devices.origin_of(body.url)
    link = f"{origin}/pair#{await devices.new_code(call.runtime)}"
    shown = respond(
        "pairing_link",
        link=link,
        picture=segno.make_qr(link).svg_data_uri(scale=5, light="white"),
        minutes=devices.CODE_SECONDS // 60,
        is_local=urlsplit(origin).hostname in LOOPBACK,
    )
    return PageUpdate(html=shown.text or "")


async def add_project(call: HttpCall, body: NewProject) -> PageUpdate:
    await manager.add_project(call.runtime, absolute(body.cwd), body.name.strip() or None)
    return PageUpdate()


async def remove_project(call: HttpCall, name: str, body: ShownProject) -> PageUpdate:
    await manager.remove_project(call.runtime, name, body.path)
    return PageUpdate()


ROUTES = [
    page("/settings", settings_page),
    page("/settings/doctor", doctor_page),
    change("/devices", new_link),
    change("/projects", add_project),
    change("/projects/{name}/remove", remove_project),
]
