import pytest

pytestmark = pytest.mark.fleet


def test_the_waits_after_a_freeze_end_before_the_lease_does():
    pytest.importorskip("temporalio")
    pytest.importorskip("psycopg")
    from treadle.fleet.workflow import HOME_PATIENCE, SILENCE, TASK_PATIENCE
    from treadle.store.postgres_presence import FROZEN_SECONDS
    from treadle.store.postgres_schema import IDLE_SECONDS

    waits = SILENCE + TASK_PATIENCE + max(HOME_PATIENCE, SILENCE) + SILENCE
    assert max(waits.total_seconds(), IDLE_SECONDS) < FROZEN_SECONDS
