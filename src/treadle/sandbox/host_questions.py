"""What follows when the sandbox has refused a command a host: a remark, and perhaps a question."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.next_action import QUESTION
from treadle.core.state import OpenCall
from treadle.core.text import one_line
from treadle.jobs.job import Job
from treadle.jobs.network import package_settings
from treadle.runtime import permissions, questions
from treadle.runtime.session import Session
from treadle.sandbox import allowed_hosts, confinement, credentials, network, registry_tokens
from treadle.sandbox.allowed_hosts import TOKENS
from treadle.sandbox.availability import Sandboxes
from treadle.tools.base import Outcome

MAX_HOSTS = 10
MAX_COMMAND_CHARS = 200
SETTINGS = "`[sandbox] hosts` in the config lists what commands may reach"
TO_BE_ASKED = (
    "If that matters, run the command in the foreground, with nothing that hides its exit status: "
    "the user is asked when it fails"
)
UNROUTED = re.compile(
    "failure in name resolution|Could not resolve host|EAI_AGAIN|UnknownHostException"
    "|Network is unreachable|ENETUNREACH"
)
NO_ROUTE = (
    "[The sandbox has no name server and no route. Its one way out is the HTTP proxy in "
    "$HTTPS_PROXY, so give the program that, or use one that reads it.]"
)
PRIVATE = (
    "[If that package is private: the sandbox keeps the user's registry tokens from commands, "
    "until the user sets `[sandbox] tokens = true`.]"
)
OFFLINE = "[This run is offline: its commands reach no other host.]"


async def refused_to(
    session: Session, job: Job, output: str, *, failed: bool, directory: Path | None = None
) -> list[str]:
    """The hosts that a command was refused, and `TOKENS` if a registry missed one."""
    if network.offline(session):
        return []
    resources = session.runtime.shared(Sandboxes).resources_of(session.id)
    hosts = [] if network.networked(session) else await resources.refused(job, flush=failed)
    # What a command fails on is likely to be the last that it tried.
    refused = [str(host) for host in hosts[-MAX_HOSTS:]]
    if package_settings.wants_a_token(output) and not registry_tokens.given(session):
        env = session.command_env(directory)
        if await asyncio.to_thread(registry_tokens.exist, env, directory or session.cwd):
            refused.append(TOKENS)
    return refused


async def after_call(session: Session, call: OpenCall, outcome: Outcome) -> Outcome | ev.Question:
    assert call.intent
    job = session.runtime.job_client.job(call.intent.key)
    if not job.state().claimed:
        return outcome
    refused, reason = await refused_to(session, job, outcome.text, failed=outcome.is_error), ""
    if call.question and call.answer is not None and (asked := questions.hosts_in(call.question)):
        await allowed_hosts.record(session, call.question, call.answer)
        refused, reason = list(dict.fromkeys([*asked, *refused])), _reason(call.answer)
    elif outcome.is_error:
        command = call.intent.action.summary
        if question := question_for(session, refused, command, call.call.id):
            return question
    text = explained(session, outcome.text, refused, reason, failed=outcome.is_error)
    return replace(outcome, text=text)


async def after_job(session: Session, job: Job, output: str) -> str:
    """Adds to the output of a failed background job what the sandbox refused it."""
    if not confinement.wanted(session):
        return output
    return explained(session, output, await refused_to(session, job, output, failed=True))


def question_for(
    session: Session, refused: Sequence[str], command: str, call: str | None = None
) -> ev.Question | None:
    """Asks for the hosts that a failed command was refused. With no call, it was a check."""
    if not refused or permissions.never_asks(session):
        return None
    settled = {*now_allowed(session, refused), *allowed_hosts.denied(session)}
    if not (wanted := [each for each in refused if each not in settled]):
        return None
    then = "" if call else ", and runs the check again"
    reason = (
        f"`{one_line(command, MAX_COMMAND_CHARS)}` failed after the sandbox kept it from this. "
        f"{questions.ALLOW} holds for this run{then}"
    )
    return questions.about_hosts(call, wanted, session.environment.clean_text(reason))


async def ask(session: Session, question: ev.Question) -> str:
    """Parks on a question that no call owns, and returns any reason for a denial.

    The caller keeps the question in the log first, and passes the same one after a crash.
    """
    state, note = session.state, questions.HOSTS_ANSWER.about(question.id)
    if note.get(state) is None and question.id not in state.questions:
        await session.commit(question)
    await session.wait_while(lambda: QUESTION if note.get(state) is None else None)
    answer = note.get(state) or questions.DENY
    await allowed_hosts.record(session, question, answer)
    return _reason(answer)


def withdrawal(session: Session, question: ev.Question) -> list[ev.Event]:
    """Closes a question of `ask` that nothing waits for any more."""
    is_open = question.id in session.state.questions
    return [ev.Answered(question.id, questions.DENY)] if is_open else []


def now_allowed(session: Session, refused: Sequence[str]) -> list[str]:
    allowed = allowed_hosts.allowed(session) if refused else []
    return [each for each in refused if each in allowed]


def explained(
    session: Session, output: str, refused: Sequence[str], reason: str = "", *, failed: bool = True
) -> str:
    """The output, and under it what was refused and what can be done about that."""
    if not refused:
        guess = credentials.remark(session, output, failed=failed) if session.temp else ""
        guess = guess or (_likely_cause(session, output) if failed else "")
        return f"{output.rstrip()}\n{guess}" if guess else output
    allowed, denied = now_allowed(session, refused), allowed_hosts.denied(session)

    def way_out(wanted: str) -> str:
        setting = "`[sandbox] tokens = true` gives them" if wanted == TOKENS else SETTINGS
        if wanted in allowed:
            return "The user has since allowed that. Nothing was run again"
        if wanted in denied:
            return f"The user has denied that for this run, so do without it{reason}"
        if permissions.never_asks(session):
            return f"That needs the user's approval, and this run never asks. {setting}"
        return f"{TO_BE_ASKED}. {setting}"

    groups: dict[str, list[str]] = {}
    for each in refused:
        groups.setdefault(way_out(each), []).append(each)
    remarks = [
        f"[The sandbox kept it from {', '.join(hosts)}. {way}.]" for way, hosts in groups.items()
    ]
    return "\n".join(filter(None, [output.removesuffix("\n"), *remarks]))


def _likely_cause(session: Session, output: str) -> str:
    """Guesses at a failure that the proxy did not see. It is too unsure to park a run on."""
    if UNROUTED.search(output) and not network.networked(session):
        return OFFLINE if network.offline(session) else NO_ROUTE
    unsure = package_settings.may_want_a_token(output) and not registry_tokens.given(session)
    return PRIVATE if unsure and registry_tokens.exist(session.command_env(), session.cwd) else ""


def _reason(answer: str) -> str:
    plain = answer in (questions.ALLOW, questions.ALWAYS, questions.DENY)
    return "" if plain else f". Their reason: {answer.rstrip('.')}"
