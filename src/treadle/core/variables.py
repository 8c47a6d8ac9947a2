"""Which of a run's variables are stored, and how they join those of the process that goes on."""

import os
import re
from collections.abc import Callable, Mapping

from treadle.core.credentials import secrets_in
from treadle.core.regex import lazy_compile

Env = Mapping[str, str]

# These describe a terminal, a login or a process, and mean nothing once that has ended.
_OF_THE_PROCESS = lazy_compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|TERM|TERM_.*|TERMINFO.*|TERMINAL_.*|COLORTERM|COLORFGBG|"
    r"LS_?COLORS|PS[0-4]|PROMPT_COMMAND|TMUX.*|STY|WINDOW(ID)?|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|"
    r"SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY|ASKPASS)|GPG_(TTY|AGENT_INFO)|KRB5CCNAME|"
    r"GIT_ASKPASS|DBUS_.*|XDG_(RUNTIME_DIR|SESSION_.*|SEAT.*|VTNR|ACTIVATION_TOKEN)|"
    r"SESSION_MANAGER|DESKTOP_STARTUP_ID|SECURITYSESSIONID|LaunchInstanceID|XPC_.*|__CF.*|"
    r"INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|NOTIFY_SOCKET|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_.*|"
    r"(VSCODE|ITERM|KITTY|ALACRITTY|WEZTERM|GHOSTTY|KONSOLE|GNOME|VTE|WT|WARP|ZELLIJ|WSL|HYPRLAND"
    r"|TERMINATOR|GUAKE|TILIX|STARSHIP|ATUIN|MCFLY|POSH|_?P9K|DIRENV|__MISE)_.*|"
    r"TRACEPARENT|TRACESTATE|TREADLE_(HOME|DATABASE_URL|TEMPORAL)"
)
_PROXY = lazy_compile(r"(?i)(https?|ftp|all|no)_proxy")
# Each names a folder, and does harm once that is gone.
_FOLDERS = ("VIRTUAL_ENV", "CONDA_PREFIX", "TMPDIR")
_PIECE = lazy_compile(r"[A-Za-z0-9+/_=-]{16,}")
_NAMES_A_THING = lazy_compile(r"(?i).*(^|_)(ID|SHA|SHA\d+|COMMIT|REVISION|VERSION|HOSTNAME|ARN)")
# The words of a name give way to each other less often than this, for each character.
_RANDOM_TURNS = 0.3


def of_the_process(name: str) -> bool:
    return bool(_OF_THE_PROCESS.fullmatch(name) or _PROXY.fullmatch(name))


def may_be_secret(name: str, value: str) -> bool:
    """Whether it is a credential, or looks so random that it could be one by any name."""
    if secrets_in(name, value) or "PRIVATE KEY" in value:
        return True
    if _NAMES_A_THING.fullmatch(name) or _are_paths(value):
        return False
    return any(map(is_random, _PIECE.findall(value)))


def is_random(text: str) -> bool:
    """Digits, capitals and small letters take turns in it, or it is a long hexadecimal number."""
    if re.search(r"[0-9a-fA-F]{20}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}", text):
        return True
    turns = len(re.findall(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])", text))
    unbroken = re.search(r"(?=[A-Za-z]*\d)[A-Za-z\d]{20}|[A-Za-z]{32}", text)
    small = sum(map(str.islower, text)) / len(text)
    is_base64 = len(text) >= 32 and 0.15 < small < 0.7 and sum(map(str.isupper, text)) >= 6
    return bool(unbroken) or is_base64 or turns >= _RANDOM_TURNS * len(text)


def _are_paths(value: str) -> bool:
    """Whether it holds paths. Base64 can begin with a slash too, but not with a short word."""
    begins_so = re.match(r":?(~|\.\.?|/[A-Za-z][a-z0-9._-]{1,15})/", value)
    return bool(begins_so) and "://" not in value and not value.endswith("=")


def joined(stored: Env, present: Env, is_folder: Callable[[str], bool]) -> dict[str, str]:
    """The stored variables, with those that only the present process can know."""
    env = {name: value for name, value in present.items() if of_the_process(name)} | dict(stored)
    for name in _FOLDERS:
        if name in env and not is_folder(env[name]):
            del env[name]
    folders = stored.get("PATH", "").split(os.pathsep)
    if "PATH" in stored and not all(is_folder(each) for each in folders if each.startswith("/")):
        # Version managers make a folder for each shell. Another project's environment is no help.
        foreign = {f"{present[name]}/bin" for name in _FOLDERS if name in present}
        more = [each for each in present.get("PATH", "").split(os.pathsep) if each.startswith("/")]
        more = [each for each in dict.fromkeys(more) if each not in {*folders, *foreign}]
        env["PATH"] = os.pathsep.join([*folders, *more])
    return env
