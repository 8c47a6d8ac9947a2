"""A provider's API key, from a variable, a command or the system's keyring."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from treadle.core.errors import ModelError, UsageError

COMMAND_SECONDS = 60
# Shorter values are placeholders such as "ollama", and redacting those would mangle ordinary text.
MIN_SECRET_CHARS = 7
KEYRING_SERVICE = "treadle"


class ApiKey:
    def __init__(
        self,
        env: Mapping[str, str],
        names: tuple[str, ...],
        command: str | None,
        account: str | None = None,
    ) -> None:
        """`account` names an entry of the keyring, which a command or a variable beats."""
        self.names = names
        self.command = command
        self._env = env
        self._variable = next((name for name in names if env.get(name, "").strip()), None)
        self._value = "" if command or not self._variable else env[self._variable].strip()
        self._account = None if command or self._variable else account
        self._running = asyncio.Lock()
        # Every value that this key has had. One that was replaced may still be valid.
        self.known = {env[name].strip() for name in names if name in env}

    @property
    def available(self) -> bool:
        return bool(self.fetched or self._variable)

    @property
    def fetched(self) -> bool:
        """Whether the key is unknown until it is first needed, and may change after that."""
        return bool(self.command or self._account)

    @property
    def source(self) -> str:
        """Where the key comes from, or would."""
        if self._account:
            return "keyring"
        return "key_command" if self.command else self._variable or " or ".join(self.names)

    def check(self) -> None:
        if self._value and not _well_formed(self._value):
            raise UsageError(
                f"{self.source} holds a line break or another character that no key has",
                "Set it to the key alone.",
            )

    async def get(self) -> str:
        """The key, or "" if there is none. Requests that need it at once share one command."""
        if self.fetched:
            async with self._running:
                self._value = self._value or await self._fetch()
                self.known.add(self._value)
        return self._value

    def expire(self, value: str) -> None:
        """Has the key fetched again, unless another request has already replaced this value."""
        if self.fetched and value == self._value:
            self._value = ""

    async def _fetch(self) -> str:
        if self._account:
            return await asyncio.to_thread(_from_keyring, self._account)
        command = self.command or ""
        process = await asyncio.create_subprocess_shell(
            command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env=self._env, process_group=0
        )
        try:
            async with asyncio.timeout(COMMAND_SECONDS):
                output, _ = await process.communicate()
        except BaseException as error:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            if isinstance(error, TimeoutError):
                raise _command_failed(f"took more than {COMMAND_SECONDS} s") from None
            raise
        value = output.decode(errors="replace").strip()
        if process.returncode:
            raise _command_failed(f"exited with status {process.returncode}")
        if not _well_formed(value):
            raise _command_failed("did not print a key on a line of its own")
        return value


def keep_in_keyring(account: str, value: str) -> None:
    """Stores a key. It blocks while the system asks the user to unlock the keyring."""
    import keyring

    if not _well_formed(value):
        raise UsageError("that has a character that no key has", "Paste the key alone.")
    try:
        keyring.set_password(KEYRING_SERVICE, account, value)
    # Backends pass on the errors of whatever they talk to.
    except Exception as error:
        raise UsageError(
            f"this system has no keyring that takes the key ({type(error).__name__})"
        ) from None


def _from_keyring(account: str) -> str:
    import keyring

    hint = "Store it with F2 in `treadle`, or set the provider's key variable."
    try:
        value = (keyring.get_password(KEYRING_SERVICE, account) or "").strip()
    except Exception as error:
        reason = f"the keyring cannot be read ({type(error).__name__})"
        raise ModelError("auth", reason, hint) from None
    if not _well_formed(value):
        raise ModelError("auth", f"the keyring has no key for {account}", hint)
    return value


def _well_formed(value: str) -> bool:
    return bool(value) and value.isascii() and value.isprintable()


def _command_failed(how: str) -> ModelError:
    # What the command printed stays out of the error, as it may hold the key.
    return ModelError("auth", f"key_command {how}", "Run the command in a shell to see why.")
