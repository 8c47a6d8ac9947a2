"""Project knowledge."""

from treadle.runtime.feature import Feature
from treadle.runtime.session import Session


def features(session: Session) -> list[Feature]:
    return []
