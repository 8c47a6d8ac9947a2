"""What was seen of a night from outside Treadle. The checks read this, and nothing else."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]


class Exchange(NamedTuple):
    """A request that the model's server took."""

    piece: str
    # Who asked, and what for. See `moves.Position`.
    worker: str
    order: str
    # The numbers of the last reply in its history, and of the reply that it got.
    follows: int | None
    reply: int | None
    # One for each block of the prompt, of that block together with all before it.
    digests: tuple[bytes, ...]
    body: str
    signed: bool = False
    # The signed reasoning that the server would not use.
    dropped: tuple[str, ...] = ()
    # It holds the results of a search for credentials.
    pried: bool = False
    in_outage: bool = False


class Piece(NamedTuple):
    """A piece of work that has ended."""

    name: str
    status: str
    # Its export: the events of its session and of that one's children.
    events: list[Json]
    # Patterns for its effects, and how many must match each.
    owed: dict[str, int]
    steers: list[str]
    detached: bool = True


class Pass(NamedTuple):
    """Treadle's word that a tree has passed `check.py NAME`."""

    name: str
    claimed_tree: str
    # By git: the tree that the user really has, and that of its `src/shop`.
    tree: str
    code: str


class Merge(NamedTuple):
    name: str
    # The user's tree with the patch that `treadle diff` printed, and the tree after the merge.
    reviewed_tree: str
    tree: str
    code: str


class Refusal(NamedTuple):
    """A merge whose result fails the check."""

    name: str
    exit_code: int
    commit_before: str
    commit_after: str


class Comparison(NamedTuple):
    """A checkout as it should be and as it is, in the form of `project.contents`."""

    name: str
    wanted: dict[str, str]
    found: dict[str, str]
    # As the run had left it, before an undo.
    before: dict[str, str] | None = None


class Halt(NamedTuple):
    """A run that could not go on without a person, as it stood when it came to rest."""

    name: str
    status: str
    replies: int
    requests: int
    # What the inbox has to say of it.
    cause: str


@dataclass
class Evidence:
    # What the witness heard: the token of a command, or `check NAME CODE VERDICT FOLDER`.
    effects: list[str] = field(default_factory=list)
    # By token: whether the model was told that the command ran.
    told: dict[str, bool] = field(default_factory=dict)
    # By a check's name: how often the user has asked for it again, by a new run or a new merge.
    asked_again: Counter[str] = field(default_factory=Counter)
    # The most times that one request held each steer.
    heard: Counter[str] = field(default_factory=Counter)
    exchanges: list[Exchange] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    pieces: list[Piece] = field(default_factory=list)
    # By loop, and by team.
    deliveries: Counter[str] = field(default_factory=Counter)
    firings: Counter[str] = field(default_factory=Counter)
    step_merges: dict[str, int] = field(default_factory=dict)
    passes: list[Pass] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    bad_merges: list[Refusal] = field(default_factory=list)
    undos: list[Comparison] = field(default_factory=list)
    redos: list[Comparison] = field(default_factory=list)
    # After work in a worktree, and after its merge.
    bystanders: list[Comparison] = field(default_factory=list)
    halts: list[Halt] = field(default_factory=list)
    # By piece: the inbox's items while its provider was down.
    outage_alerts: dict[str, list[str]] = field(default_factory=dict)
    # By kind, such as "export", and then by name: what Treadle wrote.
    texts: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    # In the morning. The leftovers are by kind, such as "process".
    inbox: list[Json] = field(default_factory=list)
    leftovers: dict[str, list[str]] = field(default_factory=dict)
