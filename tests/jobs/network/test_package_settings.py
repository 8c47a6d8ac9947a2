import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.jobs.network.package_settings import (
    variables_without_tokens,
    wants_a_token,
    without_tokens,
)

SECRET = {
    "//a.test/:_authToken=hunter2\n": "",
    "//a.test:8080/path/:_password = hunter2\n": "",
    "; //a.test/:_authToken=hunter2\n": "",
    "_AUTH=hunter2\n": "",
    '"//a.test/:_authToken" "hunter2"\n': "",
    "  npmAuthToken: hunter2\n  npmAlwaysAuth: true\n": "  npmAlwaysAuth: true\n",
    "npmAuthIdent: me:hunter2\n": "",
    "password:\n  hunter2\n": "",
    'token = "hunter2"\n': "",
    'BUNDLE_GEMS__A__COM: "me:hunter2"\n': "",
    "index-url = https://me:hunter2@a.test/simple\n": "index-url = https://a.test/simple\n",
    "index-url = https://me@work:hunter2@a.test/\n": "index-url = https://a.test/\n",
    '"@a" = { token = "hunter2", url = "https://a.test" }\n': (
        '"@a" = { token = "", url = "https://a.test" }\n'
    ),
}
PLAIN = [
    "registry=https://a.test/@scope/\n",
    "always-auth=true\n",
    "auth-type=web\n",
    "init-author-name=Me\n",
    "//a.test/:_authToken=${NPM_TOKEN}\n",
    "[global]\n",
    "\n",
]


@given(
    st.lists(st.sampled_from([*SECRET, *PLAIN]), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_a_file_loses_its_tokens_and_nothing_else(lines, ending, bom):
    def saved(parts):
        return bom + "".join(parts).replace("\n", ending)

    assert without_tokens("rc", saved(lines)) == saved(SECRET.get(line, line) for line in lines)


def test_variables_lose_their_tokens_and_nothing_else():
    plain = {"PATH": "/bin", "npm_config_always_auth": "true", "DB": "pg://me:pw@db", "TOKEN": "a"}
    names = """NPM_TOKEN NODE_AUTH_TOKEN npm_config_//a.test/:_authToken npm_config__auth
        YARN_NPM_AUTH_TOKEN TWINE_PASSWORD UV_PUBLISH_TOKEN UV_INDEX_WORK_PASSWORD HATCH_INDEX_AUTH
        POETRY_PYPI_TOKEN_PYPI CARGO_REGISTRIES_WORK_TOKEN GEM_HOST_API_KEY PYPI_API_TOKEN"""
    env = plain | dict.fromkeys(names.split(), "hunter2")
    assert variables_without_tokens(env, []) == plain
    assert variables_without_tokens(env, ["_auth=${NPM_TOKEN}"]) == plain | {"NPM_TOKEN": ""}


@pytest.mark.parametrize("output", ["assert 401 == 200", "GET /login 401 Unauthorized"])
def test_a_projects_own_401_is_no_registrys(output):
    assert not wants_a_token(output)
