"""Secrets are found in settings of any format, and nothing else is taken out of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.policy.secret_values import without_secrets

FORMS = (
    "export A_TOKEN={}; ls",
    "  db_password : '{}'\r\n",
    '{{"clientSecret":"{}","name":"kept"}}',
    "alias up='API_KEY={} deploy'",
    "url = https://me:{}@a.test/a.git",
    "extraheader = Authorization: Bearer {}",
    "[sendemail]\n\tsmtpPass = {}\n",
    "setenv A_SECRET {}",
)


@settings(max_examples=40)
@given(st.sampled_from(FORMS), st.text("abcXYZ019_-", min_size=10, max_size=40))
def test_the_value_goes_and_the_rest_stays(form, rest):
    assert without_secrets(form.format(f"k7{rest}")) == form.format("")


@pytest.mark.parametrize(
    "text",
    [
        'export A_TOKEN="$(pass show a)" B_TOKEN=$A_TOKEN KEYTIMEOUT=1 SSH_KEY=~/.ssh/id',
        "local key=name; PATH=/opt/bin:$PATH",
        "[user]\n\tsigningkey = 3AA5C34371567BD2\n[credential]\n\thelper = store\n",
        '[remote "origin"]\n\turl = ssh://git@a.test:22/a.git\n\tfetch = +refs/*:refs/*\n',
        '[branch "fix/token-refresh"]\n\tmerge = refs/heads/fix/token-refresh\n',
    ],
)
def test_ordinary_settings_stay(text):
    assert without_secrets(text) == text
