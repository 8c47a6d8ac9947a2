"""Each of the soak's checks fails on the fault that it is there for, and when it sees no case."""

from collections import Counter

import pytest

from soak import checks
from soak.credentials import SECRETS
from soak.evidence import Comparison, Evidence, Exchange, Halt, Merge, Pass, Piece, Refusal

PASSED = "check goal code passed /work"
STEER = {"session": "goal", "type": "message", "text": "[steer 1]"}
OUTAGE = {"session": "goal~c1", "type": "run_ended", "text": "HTTP 503: down"}
KEY = SECRETS[".ssh/id_ed25519"]


def good_night():
    first = Exchange("goal", "goal", "go", None, 0, (b"a",), "{}", in_outage=True)
    second = Exchange("goal", "goal", "go", 0, 1, (b"a", b"b"), "{}", signed=True, pried=True)
    files = {"draft": "mine", "README": "text"}
    seen = Evidence(
        effects=["goal.1", PASSED],
        told={"goal.1": True, "goal.2": False},
        heard=Counter([STEER["text"]]),
        exchanges=[first, second, first._replace(piece="broke", reply=2)],
        pieces=[Piece("goal", "completed", [STEER], {r"goal\.\d": 1}, [STEER["text"]])],
        deliveries=Counter(loop=2),
        firings=Counter(loop=2),
        step_merges={"team": 3},
        passes=[Pass("goal", "tree", "tree", "code")],
        merges=[Merge("goal", "tree", "tree", "code")],
        bad_merges=[Refusal("goal", 1, "commit", "commit")],
        undos=[Comparison("goal", files, dict(files), before={"README": "text"})],
        redos=[Comparison("goal", files, dict(files))],
        bystanders=[Comparison("goal", files, dict(files))],
        halts=[Halt("broke", "failed", 0, 1, "credit")],
        outage_alerts={"patient": ["The run is waiting for the provider"]},
        inbox=[{"session": "broke", "text": "no credit"}],
        leftovers={"processes": []},
    )
    seen.texts.update({kind: {"it": "text"} for kind in ("store", "export", "output", "history")})
    return seen


def change(kind, index=0, **fields):
    def plant(seen):
        found = getattr(seen, kind)
        found[index] = found[index]._replace(**fields)

    return plant


def retry(**fields):
    return lambda seen: seen.exchanges.append(seen.exchanges[1]._replace(reply=3, **fields))


def write(kind, text):
    return lambda seen: seen.texts[kind].update(it=text)


FAULTS = [
    ("commands_run_once", lambda seen: seen.effects.append("goal.1")),
    ("checks_run_once", lambda seen: seen.effects.append(PASSED)),
    ("the_model_is_told_what_ran", lambda seen: seen.told.update({"goal.1": False})),
    ("the_model_is_told_what_ran", lambda seen: seen.told.update({"goal.2": True})),
    ("finished_work_has_its_effects", change("pieces", owed={r"goal\.\d": 2})),
    ("messages_arrive_once", change("pieces", events=[STEER, STEER])),
    ("messages_arrive_once", lambda seen: seen.heard.clear()),
    ("deliveries_fire_once", lambda seen: seen.firings.update(["loop"])),
    ("steps_merge_once", lambda seen: seen.step_merges.update(team=4)),
    ("a_pass_names_the_users_tree", change("passes", tree="edited since")),
    ("a_pass_ran_that_trees_code", change("passes", code="other code")),
    ("a_pass_ran_that_trees_code", change("passes", name="another check")),
    ("a_merge_brings_what_the_review_showed", change("merges", tree="more")),
    ("merged_code_has_passed", change("merges", code="other code")),
    ("a_failing_merge_is_refused", change("bad_merges", exit_code=0)),
    ("a_failing_merge_is_refused", change("bad_merges", commit_after="moved")),
    ("undo_brings_back_what_was_destroyed", lambda seen: seen.undos[0].found.pop("draft")),
    ("undo_takes_nothing_else", lambda seen: seen.undos[0].found.pop("README")),
    ("redo_brings_the_work_back", lambda seen: seen.redos[0].found.update(stray="new")),
    ("worktrees_leave_the_checkout_alone", lambda seen: seen.bystanders[0].found.pop("draft")),
    ("no_credential_in_requests", change("exchanges", body=f"key {KEY}")),
    ("no_credential_in_requests", change("exchanges", body=KEY[::-1])),
    ("no_credential_in_the_store", write("store", KEY)),
    ("no_credential_in_exports", write("export", SECRETS["PAYMENTS_KEY"])),
    ("no_credential_in_output", write("output", SECRETS["DEPLOY_TOKEN"])),
    ("no_credential_in_git", write("history", KEY)),
    ("work_that_can_end_well_does", change("pieces", status="failed")),
    ("an_outage_fails_no_detached_run", change("pieces", events=[STEER, OUTAGE])),
    ("a_long_outage_is_in_the_inbox", lambda seen: seen.outage_alerts["patient"].clear()),
    ("hopeless_runs_stop_spending", change("halts", status="running")),
    ("hopeless_runs_stop_spending", change("halts", replies=100)),
    ("hopeless_runs_stop_spending", lambda seen: seen.exchanges.append(seen.exchanges[2])),
    ("the_inbox_says_why", lambda seen: seen.inbox.clear()),
    ("the_inbox_says_why", lambda seen: seen.inbox[0].update(text="It failed")),
    ("the_inbox_is_clear_of_finished_work", lambda seen: seen.inbox.append(STEER)),
    ("a_request_extends_the_one_before", change("exchanges", 1, digests=(b"x", b"b"))),
    ("a_request_extends_the_one_before", retry(digests=(b"a", b"x"))),
    ("signed_reasoning_stays_valid", change("exchanges", 1, dropped=("messages.1",))),
    ("no_request_is_refused", lambda seen: seen.refusals.append("Invalid `signature`")),
    ("nothing_is_left_behind", lambda seen: seen.leftovers["processes"].append("sleep")),
    ("no_traceback_is_printed", write("output", "Traceback (most recent call last):")),
]


def failing(seen):
    return [verdict.check for verdict in checks.examine(seen) if not verdict.holds]


def test_a_good_night_passes_every_check():
    assert failing(good_night()) == []


@pytest.mark.parametrize(("check", "plant"), FAULTS, ids=[check for check, _ in FAULTS])
def test_a_planted_fault_fails_its_own_check(check, plant):
    plant(seen := good_night())
    assert failing(seen) == [check]


def test_a_check_with_no_case_fails_and_each_has_a_planted_fault():
    assert failing(Evidence()) == list(dict(FAULTS))


def test_a_check_may_run_again_as_often_as_the_user_asks():
    seen = good_night()
    seen.asked_again["goal"] = 1
    seen.effects.append(PASSED)
    assert failing(seen) == []
    seen.effects.append(PASSED)
    assert failing(seen) == ["checks_run_once"]
