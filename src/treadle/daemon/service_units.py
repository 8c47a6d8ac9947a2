"""The files with which systemd or launchd keeps the daemon running."""

import plistlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.daemon.discovery import LOG_FILE

SYSTEMD_NAME = "treadle.service"
LAUNCHD_LABEL = "treadle.daemon"
RESTART_SECONDS = 5
# All that a unit takes from the shell. It is a plain file, so it never holds a key.
KEPT_VARIABLES = ("PATH", "LANG")


class Unit(NamedTuple):
    path: Path
    content: bytes
    # The commands that the user runs to start it, and to end it.
    enable: list[str]
    disable: list[str]


def unit_for(platform: str, command: Sequence[str], home: Path, env: Mapping[str, str]) -> Unit:
    variables = {name: env[name] for name in KEPT_VARIABLES if name in env}
    variables["TREADLE_HOME"] = str(home)
    for text in (*command, *variables.values()):
        if not text.isprintable():
            raise UsageError(f"a unit cannot hold {text!r}", "It has an unprintable character.")
    user = Path(env.get("HOME") or Path.home())
    if platform == "darwin":
        return _launchd(user, command, variables, home)
    return _systemd(Path(env.get("XDG_CONFIG_HOME") or user / ".config"), command, variables)


def _systemd(config: Path, command: Sequence[str], variables: Mapping[str, str]) -> Unit:
    program, *arguments = command
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    lines = [
        "[Unit]",
        "Description=Treadle's daemon",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, words))}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        "Restart=on-failure",
        f"RestartSec={RESTART_SECONDS}",
        "# Commands outlive the daemon, and the next one collects their results.",
        "KillMode=process",
        "",
        "[Install]",
        "WantedBy=default.target",
        "",
    ]
    return Unit(
        config / "systemd/user" / SYSTEMD_NAME,
        "\n".join(lines).encode(),
        [
            "systemctl --user daemon-reload",
            f"systemctl --user enable --now {SYSTEMD_NAME}",
            "loginctl enable-linger    # keeps it running while you are logged out",
        ],
        [f"systemctl --user stop {SYSTEMD_NAME}", "systemctl --user daemon-reload"],
    )


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _launchd(user: Path, command: Sequence[str], variables: Mapping[str, str], home: Path) -> Unit:
    path = user / "Library/LaunchAgents" / f"{LAUNCHD_LABEL}.plist"
    job = {
        "Label": LAUNCHD_LABEL,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(variables),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
        "StandardErrorPath": str(home / LOG_FILE),
    }
    return Unit(
        path,
        plistlib.dumps(job),
        [f"launchctl bootstrap gui/$(id -u) {shlex.quote(str(path))}"],
        [f"launchctl bootout gui/$(id -u)/{LAUNCHD_LABEL}"],
    )


def remove(unit: Unit) -> None:
    """Removes the unit, and the link that `systemctl enable` made."""
    (unit.path.parent / "default.target.wants" / unit.path.name).unlink(missing_ok=True)
    unit.path.unlink()
