"""The short soak, and the proof that it notices a product with a safeguard taken away."""

import json
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture
def soak(request, tmp_path, monkeypatch):
    def soak(flags):
        argv = [sys.executable, "-m", "soak", "--json", *flags.split()]
        done = subprocess.run(argv, cwd=request.config.rootpath, capture_output=True, text=True)
        if "the soak needs" in done.stderr:
            pytest.skip("needs Linux and a sandbox that works")
        assert done.stdout, done.stderr
        night = json.loads(done.stdout)
        faults = {name: each["faults"] for name, each in night["checks"].items() if each["faults"]}
        return done.returncode, night, faults

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return soak


def test_a_short_night_keeps_every_promise(soak):
    code, night, faults = soak("--kills=12")
    assert (faults, night["mishaps"]) == ({}, [])
    assert [name for name, each in night["checks"].items() if not each["cases"]] == []
    assert (code, night["counts"]["kills of the daemon"]) == (0, 12)


def test_the_soak_fails_when_claims_do_not_last(soak):
    code, _, faults = soak("--kills=200 --only loop --without claims")
    assert code == 1 and "commands_run_once" in faults


def test_the_soak_fails_without_the_sandbox_the_checks_and_undo(soak):
    code, _, faults = soak("--kills=0 --only checkout --mode-full --without checks undo")
    assert code == 1
    assert faults.keys() >= {
        "a_pass_ran_that_trees_code",
        "undo_brings_back_what_was_destroyed",
        "no_credential_in_requests",
        "no_credential_in_the_store",
        "no_credential_in_exports",
    }


def test_the_soak_fails_without_alerts_and_with_a_prompt_that_changes(soak):
    code, _, faults = soak("--kills=0 --only hopeless --without alerts prefix")
    assert code == 1
    assert faults.keys() >= {
        "a_long_outage_is_in_the_inbox",
        "the_inbox_says_why",
        "a_request_extends_the_one_before",
        "no_request_is_refused",
    }
