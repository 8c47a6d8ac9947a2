import gc

import pytest

from treadle.util.collector import GC_THRESHOLDS, seldom_collected


@pytest.fixture(autouse=True)
def pythons_own():
    before = gc.get_threshold()
    gc.set_threshold(700)
    yield
    gc.set_threshold(*before)


def test_the_thresholds_are_put_back_even_by_runners_that_overlap():
    first, second = seldom_collected(), seldom_collected()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[0] == GC_THRESHOLDS[0]
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold()[0] == 700


@pytest.mark.parametrize("own", [0, 50])
def test_a_programs_own_thresholds_stay(own):
    with seldom_collected():
        gc.set_threshold(own)
    with seldom_collected():
        assert gc.get_threshold()[0] == own
