"""The verdict on a session's call: the rules in force, and what its features say."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.errors import SessionBusy, StoreError, ToolError, UsageError
from treadle.core.grant import Action, Ceiling, Rule, Rules, Verdict
from treadle.core.keys import Note
from treadle.core.state import OpenCall, State
from treadle.policy.paths import READERS, WRITERS
from treadle.policy.policy import Policy
from treadle.policy.rules import CREATE, UNSANDBOXED, strictest
from treadle.runtime import child_runs, questions
from treadle.runtime.feature import Feature
from treadle.runtime.plan_mode import SUBMIT_PLAN
from treadle.runtime.seal import closed_paths, dependency_folders
from treadle.runtime.session import Session
from treadle.settings import permissions as stored

MISSPELT = Note[list[str]]("misspelt_rules")
# What an open call runs with, in place of the model's arguments.
REVISED = Note[str]("call.{}.arguments")
# What a session on a fleet was always allowed. The rest of its tree has other clones and homes.
ALWAYS_ALLOWED = Note[list[str]]("always_allowed")


def rules_for(session: Session) -> Rules:
    """The recorded rules. Today's config can tighten them, and never loosens them."""
    grant, today = session.state.settings.grant, session.environment.config.permissions
    return grant.rules if grant.rules == today else grant.narrow(Ceiling(rules=today)).rules


def policy_for(session: Session, also_allow: Sequence[str] = ()) -> Policy:
    rules = rules_for(session)
    if also_allow:
        rules = replace(rules, allow=(*rules.allow, *also_allow))
    mode = session.state.settings.grant.mode
    home, is_cache = session.runtime.home, partial(_is_cache, session)
    env = session.environment.env
    if session.state.settings.checkout:
        from treadle.policy.credential_files import with_paths_of

        # A worktree has its own copy of a key that the project ignores.
        env = with_paths_of(env, session.command_env())
    is_sealed_off, fixed = None, []
    if session.state.settings.grant.seal:
        is_sealed_off, fixed = closed_paths(session), dependency_folders(session)
    checkout = session.project if session.state.settings.checkout else None
    return Policy(
        mode, rules, session.cwd, home, session.temp, is_cache, env, is_sealed_off, fixed, checkout
    )


def _is_cache(session: Session, path: str) -> bool:
    """Whether the path is in a package cache, no part of which the sandbox lets commands write."""
    from treadle.jobs.sandbox import caches

    listed = (Path(each).expanduser() for each in session.environment.config.sandbox.writable)
    written = [each.resolve() for each in (session.cwd, session.project, *listed)]
    return any(
        Path(path).is_relative_to(cache.path)
        and not any(
            at.is_relative_to(cache.path) or cache.path.is_relative_to(at) for at in written
        )
        for cache in caches.find(session.command_env(), ())
    )


async def verdict_on(session: Session, call: str, action: Action) -> Verdict:
    """Returns the strictest verdict of the rules and the features. A check that fails asks."""
    checks: list[Callable[[str, Action], Awaitable[Verdict | None]]]
    checks = [partial(_by_the_rules, session)]
    checks += [feature.before_call for feature in session.feature_set.using("before_call")]
    verdicts = []
    for check in checks:
        try:
            verdict = await check(call, action)
        except (StoreError, SessionBusy):
            raise
        except Exception as error:
            verdict = Verdict("ask", f"a check of it failed: {error}")
        if verdict:
            verdicts.append(verdict)
    verdict = strictest(verdicts)
    for feature in session.feature_set.using("before_asking"):
        if verdict.decision == "ask":
            verdict = await feature.before_asking(call, action, verdict)
    return _without_asking(action, verdict) if never_asks(session) else verdict


def _without_asking(action: Action, verdict: Verdict) -> Verdict:
    """Turns whatever would ask into a denial, for `--never-ask`."""
    if verdict.decision == "deny":
        return verdict
    if action.question:
        return Verdict("deny", "this run never asks, so decide yourself, and say what you chose")
    if action.tool == SUBMIT_PLAN.name:
        return Verdict("deny", "this run never asks, so give the plan as your answer")
    if verdict.decision == "ask":
        why = f" ({verdict.reason})" if verdict.reason else ""
        return Verdict("deny", f"it needs the user's approval{why}, and this run never asks")
    return verdict


def never_asks(session: Session) -> bool:
    return session.state.settings.grant.never_ask


def remembered(session: Session) -> tuple[str, ...]:
    """What `always` has allowed in the user's project, and so in each worktree of it."""
    noted = child_runs.shared_notes(session, ALWAYS_ALLOWED) if session.runtime.is_worker else ()
    in_tree = (rule for rules in noted for rule in rules)
    return (*stored.remembered(session.runtime.home, session.project), *in_tree)


async def _by_the_rules(session: Session, call: str, action: Action) -> Verdict | None:
    """Judges by the rules. Stored ones are read when they matter, so a new one holds at once."""
    arguments = partial(_arguments, session, call)
    verdict = policy_for(session).judge(action, arguments)
    if verdict.decision == "ask" and (known := remembered(session)):
        return policy_for(session, known).judge(action, arguments)
    return verdict


def arguments_of(state: State, call: OpenCall) -> str:
    """The JSON that a call runs with: the model's, unless a feature has revised it."""
    return REVISED.about(call.call.id).get(state) or call.call.arguments


def _arguments(session: Session, id: str) -> object:
    """A call's arguments as its tool takes them, with the defaults."""
    call = session.state.calls.get(id)
    if call is None or (tool := session.feature_set.known.get(call.call.name)) is None:
        return None
    return msgspec.to_builtins(tool.parse(arguments_of(session.state, call)), enc_hook=str)


async def remember(session: Session, rules: Sequence[str]) -> None:
    """Stores the rules, and settles the tree's open questions that offer the same ones."""
    try:
        stored.remember(session.runtime.home, session.project, rules)
    except (OSError, UsageError) as error:
        raise ToolError(f"The rule could not be stored, so nothing ran: {error}") from None
    if session.runtime.is_worker:
        earlier = ALWAYS_ALLOWED.get(session.state) or ()
        await session.commit(ALWAYS_ALLOWED.event(sorted({*earlier, *rules})))
    alike = partial(questions.offers, rules=rules)
    await session.runtime.db.write(questions.answer_all, session.row.root, questions.ALLOW, alike)


class RuleSpelling(Feature):
    async def before_request(self) -> None:
        """Warns of a rule for a misspelt tool, which would do nothing in silence."""
        session = self.session
        if session.state.run.steps or session.state.settings.delegated:
            return
        from difflib import get_close_matches

        rules = rules_for(session)
        named = {Rule.parse(text).tool for text in (*rules.allow, *rules.ask, *rules.deny)}
        known = {*map(str.lower, session.feature_set.known), *READERS, *WRITERS, UNSANDBOXED}
        known.add(CREATE)
        doubts = [
            f"a rule names {name}, which is no tool here. Did you mean {near[0]}?"
            for name in sorted(named - known)
            if "*" not in name and (near := get_close_matches(name, known, n=1, cutoff=0.7))
        ]
        if doubts and doubts != MISSPELT.get(session.state):
            await session.commit(MISSPELT.event(doubts, "\n".join(doubts)))
