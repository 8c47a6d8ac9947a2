"""Keeps the variables that hold credentials from confined commands, unless the user names them."""

import re
from collections.abc import Collection, Mapping

from treadle.core.credentials import credentials
from treadle.runtime.session import Session

# The option with which a recipe's level gives its run more variables. No child inherits it.
GIVEN = "given_variables"
MAX_NAMES_SHOWN = 40
# The sandbox gives these other values, without the passwords, where it can.
_REWRITTEN = re.compile(r"(?i)(https?|all)_proxy|GIT_CONFIG_((KEY|VALUE)_\d+|PARAMETERS)")


def allowed(session: Session) -> list[str]:
    """The names of the credentials that confined commands get. Any other command gets all."""
    return [*session.place.config.sandbox.env, *session.state.settings.options.get(GIVEN, ())]


def withheld(session: Session) -> list[str]:
    """The names of those that a confined command does not get."""
    return _unnamed(session.place.command_env, allowed(session))


def without_credentials(env: Mapping[str, str], kept: Collection[str]) -> dict[str, str]:
    dropped = set(_unnamed(env, kept))
    return {name: value for name, value in env.items() if name not in dropped}


def listed(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def remedy(names: list[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in names)
    return f"`env = [{quoted}]` under [sandbox] in the config"


def _unnamed(env: Mapping[str, str], named: Collection[str]) -> list[str]:
    return [name for name in credentials(env) if not (name in named or _REWRITTEN.fullmatch(name))]
