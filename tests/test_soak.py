"""The short soak, and the proof that the soak can fail."""

import json
import re
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(300),
    pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc"),
]


@pytest.fixture
def soak(request, tmp_path, monkeypatch):
    def soak(*flags):
        argv = [sys.executable, "-m", "soak", *flags]
        done = subprocess.run(argv, cwd=request.config.rootpath, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return soak


def test_a_short_night_leaves_no_fault(soak):
    code, night = soak("--kills=12")
    assert (code, night["faults"]) == (0, [])
    assert (night["kills"], night["full disks"]) == (12, 2)
    assert all(night[kind] for kind in ("goals", "fans", "loops", "teams", "requests in an outage"))


def test_the_soak_fails_when_claims_do_not_last(soak):
    code, night = soak("--kills=200", "--break-claims")
    assert code == 1
    assert any(re.match("an effect was repeated", fault) for fault in night["faults"])
