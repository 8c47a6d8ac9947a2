"""What a run was started with, and what it is allowed to do."""

import re
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from treadle.core.content import Value

Mode = Literal["read-only", "ask", "auto", "full"]
Think = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Tier = Literal["standard", "flex", "priority"]

DEFAULT_MAX_STEPS = 1000
UNATTENDED_COST_USD = 50.0
MAX_RULE_CHARS = 900
# Why publishing asks. An approval for this reason also gives the command the tokens.
PUBLISHES = "it publishes a package, with your registry tokens"

_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.+)\))?")


class Limits(Value, frozen=True):
    """Each covers one whole run, across its resumes."""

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


class Grant(Value, frozen=True):
    mode: Mode = "auto"
    # None offers every tool that the mode allows.
    tools: tuple[str, ...] | None = None
    limits: Limits = Limits()
    rules: Rules = Rules()
    # Set in plan mode, where `mode` is read-only: the mode that an accepted plan brings.
    after_plan: Mode | None = None

    @property
    def widest(self) -> Mode:
        """The mode that it has, or will have once a plan is accepted."""
        return self.after_plan or self.mode

    def within(self, ceiling: Mode) -> "Grant":
        def lower(mode: Mode) -> Mode:
            return min(mode, ceiling, key=get_args(Mode).index)

        after_plan = self.after_plan and lower(self.after_plan)
        return replace(self, mode=lower(self.mode), after_plan=after_plan)


class RunSettings(Value, frozen=True):
    """Recorded when a run starts, so that any runner resumes it in the same way."""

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
    # What features were asked to do, under each feature's name.
    options: dict[str, Any] = {}
    # Set when `cwd` is in one of Treadle's worktrees: the same place in the user's own checkout.
    checkout: str | None = None
    # The provider's service tier. None leaves it to the account's default.
    tier: Tier | None = None

    @property
    def project(self) -> str:
        """The directory that the user knows the session by."""
        return self.checkout or self.cwd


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
