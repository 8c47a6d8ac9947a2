import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.variables import joined, may_be_secret
from treadle.runtime import variables


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_PROFILE", "staging"),
        ("PATH", "/nix/store/0c0s9cvq8x4hq1b2kxq1wz6m3r9k7a5d-git/bin:/usr/bin"),
        ("AZURE_SUBSCRIPTION_ID", "12345678-90ab-cdef-1234-567890abcdef"),
        ("DJANGO_SETTINGS_MODULE", "shop.settings.staging_europe_west"),
        ("JAVA_TOOL_OPTIONS", "-XX:+UseContainerSupport -Xmx512m"),
        ("API_URL", "https://api.staging.example.org/v2/customers"),
    ],
)
def test_an_ordinary_value_is_stored(name, value):
    assert not may_be_secret(name, value)


@given(st.binary(max_size=8), st.sampled_from(["{}", "https://example.org/hook/{}", "--with={}"]))
def test_a_random_value_is_not_stored_under_any_name(seed, around):
    raw = hashlib.sha256(seed).digest()
    for spelt in (raw.hex(), base64.b64encode(raw).decode(), base64.b32encode(raw).decode()):
        assert may_be_secret("THING", around.format(spelt))


def test_folders_that_are_gone_give_way_to_the_present_path_but_not_to_its_virtual_environment():
    stored = {"PATH": "/old/bin:/bin", "VIRTUAL_ENV": "/old", "STAGE": "test"}
    present = {"PATH": "/other/bin:/node:/bin", "VIRTUAL_ENV": "/other", "TERM": "vt", "MORE": "1"}
    env = joined(stored, present, lambda folder: not folder.startswith("/old"))
    assert env == {"PATH": "/old/bin:/bin:/node", "STAGE": "test", "TERM": "vt"}


def test_a_record_gives_back_bytes_that_are_no_text_and_holds_no_secret(tmp_path):
    env = {"NAME": "caf\udce9", "DB": "postgres://me:pw@host/db", "OWN": "short"}
    variables.save(path := tmp_path / "record", variables.capture(env, ["OWN"], str))
    assert not any(each in path.read_text() for each in ("pw@", "short"))
    restored, kept = variables.restore(variables.load(path), [{}, env], ["OWN"])
    assert (restored, kept.unmatched) == (env, {})


def test_another_terminal_window_is_no_change_of_credentials():
    def window(seed):
        digest = hashlib.md5(seed).hexdigest()
        return {"TERMINATOR_UUID": digest, "TERMINATOR_DBUS_NAME": digest, "GUAKE_TAB_UUID": digest}

    record = variables.capture(window(b"one"), [], str)
    assert not variables.restore(record, [window(b"two")], [])[1].unmatched
