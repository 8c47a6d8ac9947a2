"""What a confined command can reach over the network."""

from treadle.jobs.job import Launch
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import Backend
from treadle.jobs.sandbox.layout import Layout
from treadle.jobs.sandbox.quarters import Quarters
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session


def offline(session: Session) -> bool:
    """Whether the run insists on a sandbox with no network, whatever the mode and the config."""
    return bool(session.state.settings.options.get("offline"))


def networked(session: Session) -> bool:
    return session.place.config.sandbox.network and not offline(session)


def described(session: Session) -> str:
    """As the model reads it, after "Commands have"."""
    return "network access" if networked(session) else "only a loopback"


async def connect(
    session: Session, backend: Backend, own: Quarters, launch: Launch, layout: Layout
) -> tuple[Launch, Layout, int | None]:
    """Readies a command's network. The number is the process whose network it is to join."""
    joins = isinstance(backend, Bubblewrap) and not layout.network
    return launch, layout, await own.holder(backend) if joins else None  # type: ignore[arg-type]


def features(session: Session) -> list[Feature]:
    return []
