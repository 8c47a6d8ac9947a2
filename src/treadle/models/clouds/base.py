"""What each cloud provides: an address for a model, and credentials that it keeps fresh."""

import asyncio
import os
import re
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import ClassVar

import msgspec

from treadle.core.content import Value
from treadle.core.errors import ModelError, UsageError
from treadle.models.apis.base import WireApi
from treadle.models.keys import COMMAND_SECONDS, ApiKey

SIGN_IN = (sys.executable, "-P", "-m", "treadle.models.clouds.sign_in")
RENEW_SECONDS_EARLY = 120
# With these, the libraries and gcloud do not ask the machine's metadata service for an identity.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
}


class Credentials(Value, frozen=True):
    """What `sign_in` prints."""

    # Google's access token, or the secret half of an AWS key.
    secret: str = ""
    id: str = ""
    session_token: str = ""
    project: str = ""
    expires: float | None = None
    error: str = ""


class CloudKey(ApiKey):
    """The credentials that the cloud's own tools would use, renewed before they expire."""

    def __init__(self, cloud: "Cloud") -> None:
        super().__init__(cloud.env, (), None)
        self._cloud = cloud
        self.current = Credentials()

    @property
    def fetched(self) -> bool:
        return True

    @property
    def source(self) -> str:
        return self._cloud.source

    async def get(self) -> str:
        if (expires := self.current.expires) and time.time() > expires - RENEW_SECONDS_EARLY:
            self.expire(self.current.secret)
        return await super().get()

    async def _fetch(self) -> str:
        cloud = self._cloud
        found = await self._sign_in()
        parts = (found.secret, found.id, found.session_token)
        if found.error or not (found.secret and all(map(str.isprintable, parts))):
            reason = found.error or "they are empty, or hold a line break"
            raise ModelError("auth", f"no {cloud.source}: {reason}", cloud.sign_in_hint)
        self.current = found
        self.known.update(parts)
        return found.secret

    async def _sign_in(self) -> Credentials:
        # The run's PYTHONPATH is its project's, and the program is Treadle's.
        env = {"HOME": os.path.expanduser("~")}
        # A runner that may ask no metadata service asks none for a run that says nothing of it.
        env |= {k: v for k, v in os.environ.items() if k in ("PATH", *NO_METADATA)}
        env |= {k: v for k, v in self._cloud.env.items() if not k.startswith("PYTHON")}
        env |= {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        if self._cloud.on_loopback:
            env = NO_METADATA | env
        process = await asyncio.create_subprocess_exec(
            *SIGN_IN,
            self._cloud.vendor,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
            env=env,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(COMMAND_SECONDS):
                return msgspec.json.decode((await process.communicate())[0], type=Credentials)
        except TimeoutError:
            return Credentials(error=f"finding them took more than {COMMAND_SECONDS} s")
        except msgspec.DecodeError:
            return Credentials(error="the cloud's library gave no answer that can be read")
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()


class Cloud(ABC):
    # The argument of `sign_in`.
    vendor: ClassVar[str]
    api: ClassVar[type[WireApi]]
    source: ClassVar[str]
    sign_in_hint: ClassVar[str]
    not_found_hint: ClassVar[str]
    # The variable with which Claude Code's users choose this cloud.
    switch: ClassVar[str]
    # Variables that are set only by somebody who uses Claude here.
    signs_of_use: ClassVar[tuple[str, ...]]

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.key = CloudKey(self)
        # A server on this machine is no reason to take on the machine's own identity.
        self.on_loopback = False

    @property
    def switched_on(self) -> bool:
        return self.variable(self.switch).lower() in ("1", "true", "yes", "on")

    @property
    def in_use(self) -> bool:
        return self.switched_on or bool(self.variable(*self.signs_of_use))

    def variable(self, *names: str) -> str:
        """The value of the first that is set."""
        return next(filter(None, (self.env.get(name, "").strip() for name in names)), "")

    @abstractmethod
    def base_url(self, model: str) -> str:
        """Where the user's variables send this model's requests."""

    @abstractmethod
    def path_prefix(self, model: str) -> str:
        """What follows any base URL, before the API's own path."""

    @abstractmethod
    def listing_url(self, base_url: str) -> str:
        """Where the models are listed, given the base URL of no model in particular."""

    @abstractmethod
    def authorized(
        self, url: str, headers: dict[str, str], body: bytes | None, model: str
    ) -> tuple[str, dict[str, str]]:
        """A request's final URL and headers, once the key is fetched. A listing has no model."""

    def local_name(self, model: str) -> str:
        """The name that one of the profile's models is offered under, given where the user is."""
        return model

    def price_factor(self, model: str) -> float:
        """What the price table's figure is multiplied by."""
        return 1


def checked_region(region: str) -> str:
    """A region becomes part of a host's name, so it must not be able to name another host."""
    if not re.fullmatch(r"[a-z]+(-[a-z0-9]+)*", region := region.lower()):
        raise UsageError(
            f"{region[:60]!r} is not the name of a region",
            "Set AWS_REGION to one such as us-east-1, or CLOUD_ML_REGION to one such as global.",
        )
    return region
