"""What a run was started with, and what it is allowed to do."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from msgspec import convert
from msgspec.structs import force_setattr, replace

from treadle.core.content import Value
from treadle.core.regex import lazy_compile

Mode = Literal["read-only", "ask", "auto", "full"]
Think = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Tier = Literal["standard", "flex", "priority"]
# None allows every name.
Names = tuple[str, ...] | None
N = TypeVar("N", int, float)

DEFAULT_MAX_STEPS = 1000
NO_STEP_LIMIT = 10**15
UNATTENDED_COST_USD = 50.0
MAX_RULE_CHARS = 900
# Why publishing asks. An approval for this reason also gives the command the tokens.
PUBLISHES = "it publishes a package, with your registry tokens"

_RULE = lazy_compile(r"([\w*.-]+)\s*(?:\((.+)\))?")


class Limits(Value, frozen=True):
    """How much a run may use. Each limit covers the whole run, across its resumes."""

    steps: int = DEFAULT_MAX_STEPS
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    # What an unattended run has in place of `cost_usd`, unless the user wants it `uncapped`.
    default_cost_usd: float | None = None
    uncapped: bool = False

    @property
    def most_usd(self) -> float | None:
        return self.cost_usd or self.default_cost_usd

    def lowest(self, other: "Limits") -> "Limits":
        """Returns the lower of each pair of limits. The other's `uncapped` is ignored."""
        return Limits(
            min(self.steps, other.steps),
            least(self.tokens, other.tokens),
            least(self.cost_usd, other.cost_usd),
            least(self.seconds, other.seconds),
            least(self.default_cost_usd, other.default_cost_usd),
            self.uncapped,
        )


class Rule(NamedTuple):
    """`tool`, or `tool(pattern)`. The tool's name is in lower case."""

    tool: str
    pattern: str | None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if len(text) > MAX_RULE_CHARS:
            raise ValueError(f"a rule is over the limit of {MAX_RULE_CHARS} characters")
        found = _RULE.fullmatch(text.strip())
        if found is None or (found[2] and not found[2].strip()) or "\0" in text:
            raise ValueError(
                f"{text!r} is not a rule: write TOOL or TOOL(PATTERN), as in bash(git status*)"
            )
        return cls(found[1].lower(), found[2] and found[2].strip())

    def __str__(self) -> str:
        return f"{self.tool}({self.pattern})" if self.pattern else self.tool


class Rules(Value, frozen=True):
    """Patterns such as `bash(git status*)`. A deny beats an ask, which beats an allow."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for text in (*self.allow, *self.ask, *self.deny):
            Rule.parse(text)


class Seal(Value, frozen=True):
    """Closes all of the machine's files but the run's workspace and those that are `visible`."""

    visible: tuple[str, ...] = ()
    # Closed all the same. Where the two nest, the deepest decides.
    hidden: tuple[str, ...] = ()
    # A patch is known to be enough, so the ignored files that a run adds go before its checks.
    patch_only: bool = False

    def narrow(self, other: "Seal") -> "Seal":
        visible, hidden = common(self.visible, other.visible), _union(self.hidden, other.hidden)
        return Seal(visible or (), hidden, self.patch_only or other.patch_only)


class Grant(Value, frozen=True):
    """All that a run may do. Whatever is derived from a run gets its grant through `narrow`."""

    mode: Mode = "auto"
    tools: Names = None
    limits: Limits = Limits()
    rules: Rules = Rules()
    # Set in plan mode, where `mode` is read-only: the mode that an accepted plan brings.
    after_plan: Mode | None = None
    # What would need an approval is denied.
    never_ask: bool = False
    # A child's own, from its role. It fails at these, while `limits` park the root of its tree.
    role_limits: Limits | None = None
    # Those of `rules.deny` that come from the template or the skill that began the run.
    run_deny: tuple[str, ...] = ()

    # The rest last as long as the session, and bind its forks too. No flag or config lifts them.
    offline: bool = False
    # Patterns of the variables that commands do not get.
    withheld: tuple[str, ...] = ()
    # Those of `rules.deny` that come from no config.
    lasting_deny: tuple[str, ...] = ()
    skills: Names = None
    mcp_servers: Names = None
    # An evaluation's run has one. It also has no hooks, plug-ins or vault, which no sandbox holds.
    seal: Seal | None = None
    # Patterns of the tools that a role takes away, whatever `tools` says.
    without_tools: tuple[str, ...] = ()
    # Each role's rules for the tools that it gives in part. A call has to match one of each role's.
    only: tuple[tuple[str, ...], ...] = ()

    def lacks(self, tool: str) -> bool:
        return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in self.without_tools)

    @property
    def widest(self) -> Mode:
        """The mode that it has, or will have once a plan is accepted."""
        return self.after_plan or self.mode

    @property
    def lasting(self) -> "Ceiling":
        """The restrictions that outlast the run."""
        return Ceiling(
            offline=self.offline,
            withheld=self.withheld,
            lasting_deny=self.lasting_deny,
            skills=self.skills,
            mcp_servers=self.mcp_servers,
            seal=self.seal,
            without_tools=self.without_tools,
            only=self.only,
        )

    def narrow(self, ceiling: "Grant") -> "Grant":
        """Returns this grant, less whatever `ceiling` does not allow. It gains no allow rule."""
        lasting_deny = _union(self.lasting_deny, ceiling.lasting_deny)
        run_deny = _union(self.run_deny, ceiling.run_deny)
        rules = Rules(
            self.rules.allow,
            _union(self.rules.ask, ceiling.rules.ask),
            _union(self.rules.deny, ceiling.rules.deny, lasting_deny, run_deny),
        )
        # What is read-only for good has no plan to put to the user.
        plans = self.after_plan and ceiling.widest != "read-only"
        ours, theirs = self.role_limits, ceiling.role_limits
        role_limits = ours.lowest(theirs) if ours and theirs else ours or theirs
        first, second = self.seal, ceiling.seal
        return Grant(
            mode=strictest(self.mode, ceiling.mode),
            tools=common(self.tools, ceiling.tools),
            limits=self.limits.lowest(ceiling.limits),
            rules=rules,
            after_plan=strictest(self.widest, ceiling.widest) if plans else None,
            never_ask=self.never_ask or ceiling.never_ask,
            role_limits=role_limits,
            run_deny=run_deny,
            offline=self.offline or ceiling.offline,
            withheld=_union(self.withheld, ceiling.withheld),
            lasting_deny=lasting_deny,
            skills=common(self.skills, ceiling.skills),
            mcp_servers=common(self.mcp_servers, ceiling.mcp_servers),
            seal=first.narrow(second) if first and second else first or second,
            without_tools=_union(self.without_tools, ceiling.without_tools),
            only=tuple(dict.fromkeys((*self.only, *ceiling.only))),
        )


class Ceiling(Grant, frozen=True):
    """A grant to narrow another by. It restricts only what it is given."""

    mode: Mode = "full"
    limits: Limits = Limits(NO_STEP_LIMIT)


def strictest(*modes: Mode) -> Mode:
    return min(modes, key=get_args(Mode).index)


def common(first: Sequence[str] | None, second: Sequence[str] | None) -> Names:
    """Returns the names that both lists allow."""
    if second is None:
        return None if first is None else tuple(first)
    return tuple(name for name in second if first is None or name in first)


def allows(names: Names, name: str) -> bool:
    """Whether a grant's list of skills or of servers has this one, in any letter case."""
    return names is None or name.casefold() in names


def least(first: N | None, second: N | None) -> N | None:
    return min((each for each in (first, second) if each is not None), default=None)


def _union(*lists: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for each in lists for item in each))


class RunSettings(Value, frozen=True):
    """All that a run was started with. It is recorded, so any runner resumes it in the same way."""

    cwd: str
    model: str
    base_url: str | None = None
    # None leaves reasoning to the provider's default.
    think: Think | None = None
    context_window: int | None = None
    fallbacks: tuple[str, ...] = ()
    grant: Grant = Grant()
    # Names the account that the run spends from. A child has its root's.
    budget: str = ""
    # A child wraps up at its step limit, and leaves the other limits to its root to ask about.
    delegated: bool = False
    # Tools that the embedding program supplies, and has to supply again to resume.
    extra_tools: tuple[str, ...] = ()
    # What features were asked to do. Each is read through its `Option`.
    options: dict[str, Any] = {}
    # Set when `cwd` is in one of Treadle's worktrees: the same directory in the user's checkout.
    checkout: str | None = None
    # The provider's service tier. None leaves it to the account's default.
    tier: Tier | None = None

    def __post_init__(self) -> None:
        if not self.options.keys().isdisjoint(_FORMER_OPTIONS):
            _move_into_grant(self)

    def narrow(self, ceiling: Grant) -> "RunSettings":
        return replace(self, grant=self.grant.narrow(ceiling))

    def with_limits(self, limits: Limits) -> "RunSettings":
        return replace(self, grant=replace(self.grant, limits=limits))

    @property
    def project(self) -> str:
        """The directory that the user knows the session by."""
        return self.checkout or self.cwd


# Logs are never rewritten, and older ones hold these restrictions among a run's options.
_FORMER_OPTIONS = ("offline", "withheld", "never_ask", "role_scope", "role_limits")


def _move_into_grant(settings: RunSettings) -> None:
    options = dict(settings.options)
    offline, withheld, never_ask, scope, own = (options.pop(key, None) for key in _FORMER_OPTIONS)
    # An imported file can hold anything, so each value is checked as it is converted.
    scope, own = convert((scope or {}, own or {}), tuple[dict[str, Names], dict[str, Any]])
    cost = None if own.get("max_cost") == "none" else own.get("max_cost")
    given = own.get("max_steps", NO_STEP_LIMIT), own.get("max_tokens"), cost, own.get("timeout")
    limits = Limits(*convert(given, tuple[int, int | None, float | None, float | None]))
    ceiling = Ceiling(
        never_ask=bool(never_ask),
        role_limits=limits if own and settings.delegated else None,
        offline=bool(offline),
        withheld=convert(withheld or (), tuple[str, ...]),
        # They do not say which of a loop's deny rules were its own.
        lasting_deny=settings.grant.rules.deny if offline else (),
        skills=scope.get("skills"),
        mcp_servers=scope.get("mcp"),
    )
    force_setattr(settings, "grant", settings.grant.narrow(ceiling))
    force_setattr(settings, "options", options)


class FileChange(Value, frozen=True):
    """A resolved path with the hashes of its content. None means that there is no file."""

    path: str
    before: str | None
    after: str | None


class Action(Value, frozen=True):
    """What a call would do: what the grant is checked against, and what the user approves.

    An approval holds only while planning the call again gives an equal action.
    """

    tool: str
    # The exact command, or the path, or the arguments. It reads well after the tool's name.
    summary: str
    read_only: bool = False
    reads: tuple[str, ...] = ()
    changes: tuple[FileChange, ...] = ()
    command: str | None = None
    diff: str = ""
    # Why the tool itself wants the user asked first, in every mode but `full`.
    caution: str = ""
    # The command runs under the operating system's sandbox, which holds it to the mode.
    confined: bool = False
    # A call that only asks the user something. The answer is its result.
    question: str | None = None
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.tool}: {self.summary}"


class Verdict(Value, frozen=True):
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    # For a question: the allow rules that would settle it for good.
    always: tuple[str, ...] = ()
