"""Finds the sandbox that works on this machine by trying it, or says how to make one work."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.seatbelt import Seatbelt

# Never the caller's PATH, which often has a folder that a confined command can write.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
NESTED = "macOS allows no sandbox inside another, so start Treadle from a plain terminal."

Backend = Bubblewrap | Seatbelt
ROOT = Path("/")
INSTALLERS = {
    "apt-get": "apt-get install",
    "dnf": "dnf install",
    "pacman": "pacman -S",
    "zypper": "zypper install",
    "apk": "apk add",
}
# Docker's filter refuses new namespaces, its AppArmor profile refuses mounts, and the kernel
# mounts no new /proc while parts of the old one are masked.
DOCKER = (
    "Start this Docker container with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`, which loosens its own isolation."
)
PODMAN = (
    "Start this Podman container with `--security-opt unmask=ALL --security-opt label=disable`, "
    "which loosens its own isolation."
)
KUBERNETES = (
    "Give this container a securityContext whose seccompProfile, appArmorProfile and procMount "
    "are Unconfined, Unconfined and Unmasked, which loosens its own isolation."
)
CONTAINERS = {
    "run/.containerenv": PODMAN,
    ".dockerenv": DOCKER,
    "run/secrets/kubernetes.io": KUBERNETES,
}
CONTAINED = "If the container holds nothing to protect, set TREADLE_ALLOW_NO_SANDBOX=1 instead."
APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"
APPARMOR = """\
AppArmor restricts user namespaces, as it does from Ubuntu 24.04 on. Exempt bubblewrap:
  echo 'abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}' \
| sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap"""
ON_THE_HOST = f"If it still fails, run `sudo sysctl -w {APPARMOR_SWITCH}=0` on the host."
# Each turns user namespaces off when it is 0.
SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}
SWITCH_ON = """\
User namespaces are turned off. Turn them on:
  echo '{name} = {value}' | sudo tee -a /etc/sysctl.d/60-user-namespaces.conf
  sudo sysctl --system"""
UNKNOWN = (
    "The system must let you make user namespaces: `unshare --user --net true` tries that. "
    "See docs/sandbox.md."
)


class Missing(Struct, frozen=True):
    reason: str
    advice: str

    def __str__(self) -> str:
        return f"no sandbox works here ({self.reason}). {self.advice}"


def detect() -> Backend | Missing:
    candidates: list[Backend]
    if sys.platform == "darwin":
        candidates = [Seatbelt()]
    else:
        bwrap, nsenter = (shutil.which(name, os.X_OK, SYSTEM_PATH) for name in ("bwrap", "nsenter"))
        if not (bwrap and nsenter):
            reason = f"{'nsenter' if bwrap else 'bwrap'} is not installed"
            return Missing(reason, _install_advice(SYSTEM_PATH))
        abilities = ((True, True), (True, False), (False, False))
        candidates = [Bubblewrap(bwrap, nsenter, *each) for each in abilities]
    try:
        for backend in candidates:
            if not (failure := backend.probe()):
                return backend
    except (OSError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    if isinstance(tried := candidates[0], Bubblewrap):
        return Missing(failure, _failure_advice(tried.bwrap))
    return Missing(failure, NESTED)


def _install_advice(path: str) -> str:
    """Says how to install bubblewrap, and what would stop it next."""
    found = (command for name, command in INSTALLERS.items() if shutil.which(name, path=path))
    if command := next(found, None):
        install = f"Install it: `sudo {command} bubblewrap util-linux`."
    else:
        install = "Use the system's package manager to install bubblewrap and util-linux."
    return "\n  ".join([install, *_obstacles("/usr/bin/bwrap")])


def _failure_advice(bwrap: str) -> str:
    return "\n  ".join(_obstacles(bwrap) or [UNKNOWN])


def _obstacles(bwrap: str) -> list[str]:
    fixes = [
        SWITCH_ON.format(name=name, value=value)
        for name, value in SWITCHES.items()
        if _setting(name) == "0"
    ]
    restricted = _setting(APPARMOR_SWITCH) == "1"
    for marker, remedy in CONTAINERS.items():
        if (ROOT / marker).exists():
            fixes = [f"On the host: {fix}" for fix in fixes]
            return [remedy, *fixes, *([ON_THE_HOST] if restricted else []), CONTAINED]
    return [*fixes, *([APPARMOR.format(bwrap=Path(bwrap).resolve())] if restricted else [])]


def _setting(name: str) -> str:
    with suppress(OSError):
        return (ROOT / "proc/sys" / name.replace(".", "/")).read_text().strip()
    return ""
