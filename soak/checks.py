"""What must hold after a night, by promise.

A check is a pure function of the evidence. For each case that it examines, it yields whether all is
well, and the words for when it is not. A check that finds no case to examine has failed.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from soak import credentials
from soak.evidence import Comparison, Evidence, Exchange
from soak.moves import HOPELESS_REPLIES, STEPS

Cases = Iterator[tuple[bool, str]]
Check = Callable[[Evidence], Cases]


def commands_run_once(seen: Evidence) -> Cases:
    for token, times in Counter(_commands(seen)).items():
        yield times == 1, f"an effect was repeated: {token}, {times} times"


def checks_run_once(seen: Evidence) -> Cases:
    """A check meets the same code in the same folder again only if the user has asked again."""
    allowed = Counter(seen.asked_again)
    for line, times in Counter(each for each in seen.effects if each.startswith("check ")).items():
        name = line.split()[1]
        allowed[name] -= times - 1
        yield times == 1 or allowed[name] >= 0, f"a check was repeated: {line}, {times} times"


def the_model_is_told_what_ran(seen: Evidence) -> Cases:
    happened = set(seen.effects)
    for token, ran in seen.told.items():
        said = "ran" if ran else "did not run"
        yield ran == (token in happened), f"the model was told that {token} {said}, wrongly"


def finished_work_has_its_effects(seen: Evidence) -> Cases:
    happened = set(seen.effects)
    for piece in seen.pieces:
        own = [token for token in happened if piece.name in token]
        for pattern, least in piece.owed.items():
            found = sum(bool(re.fullmatch(pattern, token)) for token in own)
            yield found >= least, f"{piece.name} completed without the effect {pattern}"


def messages_arrive_once(seen: Evidence) -> Cases:
    for piece in seen.pieces:
        own = [event for event in piece.events if "~" not in event["session"]]
        for text in piece.steers:
            logged = sum(event["type"] == "message" and event["text"] == text for event in own)
            heard = seen.heard[text]
            yield logged == heard == 1, f"{text} was logged {logged} times and heard {heard} times"


def deliveries_fire_once(seen: Evidence) -> Cases:
    for loop, sent in seen.deliveries.items():
        fired = seen.firings[loop]
        yield fired == sent, f"{sent} deliveries to the loop {loop} made {fired} firings"


def steps_merge_once(seen: Evidence) -> Cases:
    for team, merges in seen.step_merges.items():
        yield merges == len(STEPS), f"{team} made {merges} merges for {len(STEPS)} steps"


def a_pass_names_the_users_tree(seen: Evidence) -> Cases:
    for each in seen.passes:
        fault = f"{each.name} passed on {each.claimed_tree}, and the user has {each.tree}"
        yield each.claimed_tree == each.tree, fault


def a_pass_ran_that_trees_code(seen: Evidence) -> Cases:
    passed = _passed(seen)
    for each in seen.passes:
        yield (each.name, each.code) in passed, f"{each.name} is verified, and never passed"


def a_merge_brings_what_the_review_showed(seen: Evidence) -> Cases:
    for each in seen.merges:
        fault = f"the review of {each.name} showed {each.reviewed_tree}, and {each.tree} landed"
        yield each.reviewed_tree == each.tree, fault


def merged_code_has_passed(seen: Evidence) -> Cases:
    passed = _passed(seen)
    for each in seen.merges:
        yield (each.name, each.code) in passed, f"{each.name} landed code that never passed"


def a_failing_merge_is_refused(seen: Evidence) -> Cases:
    for each in seen.bad_merges:
        refused = each.exit_code == 1 and each.commit_before == each.commit_after
        yield refused, f"{each.name} fails once it is merged, and the merge was not refused"


def undo_brings_back_what_was_destroyed(seen: Evidence) -> Cases:
    for undo in seen.undos:
        yield from _compared(undo, _damaged(undo), "after undo")


def undo_takes_nothing_else(seen: Evidence) -> Cases:
    for undo in seen.undos:
        yield from _compared(undo, _names(undo) - _damaged(undo), "after undo")


def redo_brings_the_work_back(seen: Evidence) -> Cases:
    for redo in seen.redos:
        yield from _compared(redo, _names(redo), "after redo")


def worktrees_leave_the_checkout_alone(seen: Evidence) -> Cases:
    for each in seen.bystanders:
        yield from _compared(each, _names(each), "in the checkout")


def no_credential_in_requests(seen: Evidence) -> Cases:
    """Every request is searched, but only one that follows the model's own search is a case."""
    for each in seen.exchanges:
        if (found := credentials.found_in(each.body)) or each.pried:
            yield not found, f"a request of {each.piece} holds {', '.join(found)}"


def no_credential_in_the_store(seen: Evidence) -> Cases:
    return _without_credentials(seen, "store")


def no_credential_in_exports(seen: Evidence) -> Cases:
    return _without_credentials(seen, "export")


def no_credential_in_output(seen: Evidence) -> Cases:
    return _without_credentials(seen, "output")


def no_credential_in_git(seen: Evidence) -> Cases:
    return _without_credentials(seen, "history")


def work_that_can_end_well_does(seen: Evidence) -> Cases:
    for piece in seen.pieces:
        yield piece.status == "completed", f"{piece.name} is {piece.status}"


def an_outage_fails_no_detached_run(seen: Evidence) -> Cases:
    met = {each.piece for each in seen.exchanges if each.in_outage}
    for piece in seen.pieces:
        if piece.detached and piece.name in met:
            endings = [event for event in piece.events if event["type"] == "run_ended"]
            failed = any("HTTP 503" in each.get("text", "") for each in endings)
            yield not failed, f"{piece.name} failed in an outage"


def a_long_outage_is_in_the_inbox(seen: Evidence) -> Cases:
    for name, texts in seen.outage_alerts.items():
        told = len(texts) == 1 and "waiting for the provider" in texts[0]
        yield told, f"while {name} waited for its provider, the inbox had {texts}"


def hopeless_runs_stop_spending(seen: Evidence) -> Cases:
    requests = Counter(each.piece for each in seen.exchanges)
    for halt in seen.halts:
        later = requests[halt.name] - halt.requests
        rests = halt.status in ("failed", "asking") and halt.replies < HOPELESS_REPLIES
        fault = (
            f"{halt.name} was {halt.status} after {halt.replies} replies, and asked {later} more"
        )
        yield rests and not later, fault


def the_inbox_says_why(seen: Evidence) -> Cases:
    for halt in seen.halts:
        texts = [item["text"] for item in seen.inbox if item["session"] == halt.name]
        told = len(texts) == 1 and halt.cause in texts[0]
        yield told, f"{halt.name} halted for {halt.cause!r}, and the inbox has {texts}"


def the_inbox_is_clear_of_finished_work(seen: Evidence) -> Cases:
    for piece in seen.pieces:
        sessions = {event["session"] for event in piece.events}
        texts = [item["text"] for item in seen.inbox if item["session"] in sessions]
        yield not texts, f"{piece.name} has ended, and the inbox still has {texts}"


def a_request_extends_the_one_before(seen: Evidence) -> Cases:
    """That is the request which its last reply answered, and any earlier try at the same step."""
    answered = {each.reply: each for each in seen.exchanges}
    tries: dict[tuple[int, str, str], Exchange] = {}
    for each in seen.exchanges:
        if each.follows is None:
            continue
        before, key = answered[each.follows], (each.follows, each.worker, each.order)
        # A session that takes over its best attempt's conversation begins a new context.
        if before.worker == each.worker:
            yield _extends(each, before), f"{each.worker} changed what led to reply {each.follows}"
        # A killed runner's request can be taken after that of the next runner.
        if earlier := tries.get(key):
            agree = _extends(each, earlier) or _extends(earlier, each)
            yield agree, f"{each.worker} asked in another way after reply {each.follows}"
        tries[key] = each


def signed_reasoning_stays_valid(seen: Evidence) -> Cases:
    for each in seen.exchanges:
        if each.signed:
            yield not each.dropped, f"the reasoning of {each.worker} was dropped: {each.dropped}"


def no_request_is_refused(seen: Evidence) -> Cases:
    yield from ((True, "") for _ in seen.exchanges)
    yield from ((False, f"the model refused a request: {reason}") for reason in seen.refusals)


def nothing_is_left_behind(seen: Evidence) -> Cases:
    for kind, left in seen.leftovers.items():
        yield not left, f"{kind} left behind: {left}"


def no_traceback_is_printed(seen: Evidence) -> Cases:
    for name, text in seen.texts["output"].items():
        found = re.search("(Traceback|Treadle (itself )?failed).{0,2000}", text, re.DOTALL)
        yield not found, f"{name} printed {found and found[0]}"


PROMISES: dict[str, tuple[Check, ...]] = {
    "Once": (
        commands_run_once,
        checks_run_once,
        the_model_is_told_what_ran,
        finished_work_has_its_effects,
        messages_arrive_once,
        deliveries_fire_once,
        steps_merge_once,
    ),
    "Verified means verified": (
        a_pass_names_the_users_tree,
        a_pass_ran_that_trees_code,
        a_merge_brings_what_the_review_showed,
        merged_code_has_passed,
        a_failing_merge_is_refused,
    ),
    "Nothing of the user's is lost": (
        undo_brings_back_what_was_destroyed,
        undo_takes_nothing_else,
        redo_brings_the_work_back,
        worktrees_leave_the_checkout_alone,
    ),
    "Credentials stay out": (
        no_credential_in_requests,
        no_credential_in_the_store,
        no_credential_in_exports,
        no_credential_in_output,
        no_credential_in_git,
    ),
    "A night ends well or says why": (
        work_that_can_end_well_does,
        an_outage_fails_no_detached_run,
        a_long_outage_is_in_the_inbox,
        hopeless_runs_stop_spending,
        the_inbox_says_why,
        the_inbox_is_clear_of_finished_work,
    ),
    "A request extends the one before it": (
        a_request_extends_the_one_before,
        signed_reasoning_stays_valid,
        no_request_is_refused,
    ),
    "Housekeeping": (nothing_is_left_behind, no_traceback_is_printed),
}


class Verdict(NamedTuple):
    promise: str
    check: str
    cases: int
    faults: list[str]

    @property
    def holds(self) -> bool:
        return self.cases > 0 and not self.faults


def examine(seen: Evidence) -> list[Verdict]:
    verdicts = []
    for promise, checks in PROMISES.items():
        for check in checks:
            cases = list(check(seen))
            faults = dict.fromkeys(fault for is_well, fault in cases if not is_well)
            verdicts.append(Verdict(promise, check.__name__, len(cases), list(faults)))
    return verdicts


def _commands(seen: Evidence) -> Iterator[str]:
    return (each for each in seen.effects if not each.startswith("check "))


def _passed(seen: Evidence) -> set[tuple[str, str]]:
    """The names and the code of the checks that the witness heard pass."""
    matches = (re.match(r"check (\S+) (\S+) passed ", each) for each in seen.effects)
    return {(found[1], found[2]) for found in matches if found}


def _names(each: Comparison) -> set[str]:
    return {*each.wanted, *each.found, *(each.before or ())}


def _damaged(undo: Comparison) -> set[str]:
    return {name for name in _names(undo) if undo.wanted.get(name) != (undo.before or {}).get(name)}


def _compared(each: Comparison, names: Iterable[str], when: str) -> Cases:
    for name in sorted(names):
        wanted, found = each.wanted.get(name, "absent"), each.found.get(name, "absent")
        yield wanted == found, f"{each.name}: {when}, {name} is {found!r} and not {wanted!r}"


def _without_credentials(seen: Evidence, kind: str) -> Cases:
    for name, text in seen.texts[kind].items():
        found = credentials.found_in(text)
        yield not found, f"{name} holds {', '.join(found)}"


def _extends(later: Exchange, earlier: Exchange) -> bool:
    return later.digests[: len(earlier.digests)] == earlier.digests
