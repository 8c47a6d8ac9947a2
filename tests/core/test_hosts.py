from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.errors import UsageError
from treadle.core.hosts import Host
from treadle.settings import config


@pytest.mark.parametrize(
    ("pattern", "destination", "covered"),
    [
        ("Example.ORG.", "example.org:22", True),
        ("example.org", "www.example.org:443", False),
        ("example.org:443", "example.org:80", False),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "badexample.org:443", False),
        ("bücher.example", "xn--bcher-kva.example:443", True),
        ("127.0.0.1:5432", "[::1]:5432", True),
        ("localhost:5432", "localhost:5433", False),
    ],
)
def test_what_a_pattern_covers(pattern, destination, covered):
    assert Host.parse(pattern).covers(Host.parse(destination)) == covered


@pytest.mark.parametrize(
    "text", ["", "*", "localhost", "https://a.test", "a.test/b", "a.test:0", "a.*.test", "a b"]
)
def test_the_config_refuses_what_is_no_host(text, configure, home, project):
    configure(f"[sandbox]\nhosts = [{text!r}]")
    with pytest.raises(UsageError, match="localhost:5432"):
        config.load(home, project)


@given(st.text("aB1.:*[]-/é ", max_size=12))
def test_a_host_is_spelt_one_way_and_can_name_a_file(text):
    host = None
    with suppress(ValueError):
        host = Host.parse(text)
    if host:
        assert Host.parse(str(host)) == host
        assert "/" not in str(host)
        assert str(host).strip(".")
