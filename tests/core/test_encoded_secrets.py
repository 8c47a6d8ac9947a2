import base64
import json
import shutil
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.masks import REDACTED, Masks, unmasked

KEY = "q7Zp2LmX9vRt4KcW8nYb3HdF6sJg1AeU5oTi0"
ODD = "pä ss/w0rd?>~&!x9"
ENCODERS = {
    "base64": lambda data: base64.encodebytes(data).decode(),
    "for URLs": lambda data: "/v1/" + base64.urlsafe_b64encode(data).decode().rstrip("="),
    "CRLF": lambda data: base64.encodebytes(data).decode().replace("\n", "\r\n  "),
    "in a diff": lambda data: "+" + base64.encodebytes(data).decode().replace("\n", "\n+"),
    "in JSON": lambda data: json.dumps(base64.encodebytes(data).decode()),
    "hex": lambda data: "a" + data.hex("\n", -30),
    "hex with colons": lambda data: data.hex(":").upper(),
    "URL": lambda data: quote(data),
    "form": lambda data: quote_plus(data).replace("%2F", "%2f"),
}


def masks(**variables):
    made = Masks()
    made.add_variables(variables)
    return made


@pytest.mark.parametrize("encoding", ENCODERS)
@given(before=st.integers(0, 120), secret=st.sampled_from([KEY, ODD, "hunter2!"]))
def test_nothing_of_an_encoded_secret_is_left_at_any_alignment(encoding, before, secret):
    text = ENCODERS[encoding](f"{'#' * before}={secret}\nPORT=8000\n".encode())
    shown = masks(A_TOKEN=secret).apply(text)
    assert REDACTED in shown
    assert unmasked(shown, text, shown) == text
    # Another secret looks the same, so what is shown says nothing about either.
    other = secret.swapcase()[:-1] + {"0": "z", "9": "Q", "!": "^"}[secret[-1]]
    twin = ENCODERS[encoding](f"{'#' * before}={other}\nPORT=8000\n".encode())
    assert masks(A_TOKEN=other).apply(twin) == shown
    assert masks(A_TOKEN=KEY[::-1]).apply(text) == text


@pytest.mark.parametrize(
    "command", ["xxd", "hexdump -C", "od -c", "od -x", "od -tx1z", "od -An -tx1"]
)
def test_a_dump_shows_nothing_of_a_secret(command):
    if not shutil.which(command.split()[0]):
        pytest.skip("it is not installed")

    def shown(secret):
        data = f"# the settings of the shop\nA_TOKEN={secret}\nPORT=8000\nHOST=localhost\n"
        dump = subprocess.check_output(command.split(), input=data, text=True)
        masked = masks(A_TOKEN=secret).apply(dump)
        assert masked.splitlines()[0] == dump.splitlines()[0]
        return masked

    assert shown(KEY) == shown(KEY[::-1])


def test_a_short_password_is_masked_in_its_encoded_assignment_and_in_a_login():
    known, login = masks(DB_PASSWORD="postgres"), base64.b64encode(b"app:postgres").decode()
    assert known.apply(f"> Authorization: Basic {login}") == f"> Authorization: Basic {REDACTED}"
    assert REDACTED in known.apply(base64.b64encode(b"DB_PASSWORD=postgres").decode())
    assert known.apply(harmless := base64.b64encode(b"image: postgres").decode()) == harmless


def test_a_providers_key_is_masked_and_the_lines_around_it_stay():
    text = f"name: shop\nkey: {base64.b64encode(KEY[:36].encode()).decode()}\nport: 8000\n"
    assert Masks().apply(text, [KEY[:36]]) == f"name: shop\nkey: {REDACTED}\nport: 8000\n"
