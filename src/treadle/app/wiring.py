"""Puts a runtime together from a home, a store and the features."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from treadle.app import lifecycle, registry
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease
from treadle.settings.home import home_path, prepare
from treadle.store.database import URL_VARIABLE, Database, needing_postgres
from treadle.store.sqlite import Sqlite

DEFAULT_CAPACITY = 256


@asynccontextmanager
async def open_runtime(
    home: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    capacity: int = DEFAULT_CAPACITY,
) -> AsyncIterator[Runtime]:
    env = dict(os.environ if env is None else env)
    folder = prepare(Path(home).expanduser().absolute() if home else home_path(env))
    runtime = Runtime(
        folder,
        _open_store(folder, env),
        env,
        capacity,
        features=registry.features_of,
        closed_credentials=lifecycle.closed_credentials,
        explain_failed_job=lifecycle.explain_failed_job,
        take_lease=lease.take,
        lifecycle=lifecycle.FeatureLifecycle,
    )
    try:
        yield runtime
    finally:
        await runtime.close()


def _open_store(home: Path, env: Mapping[str, str]) -> Database:
    if not (url := env.get(URL_VARIABLE, "").strip()):
        return Sqlite(home)
    with needing_postgres():
        from treadle.store.postgres import Postgres
    return Postgres(url, home)
