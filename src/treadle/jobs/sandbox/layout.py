"""What a confined command may reach, whichever back end enforces it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.util.files import under

# Where the sandbox shows, read-only, a folder that a mirror is mounted over.
ORIGINALS = Path("/run/originals")
# Each takes three of the 9,000 arguments that bubblewrap accepts.
MAX_SCRATCH_MOUNTS = 1000

Grants = Sequence[tuple[Path, str]]


class Layer(Struct, frozen=True):
    """A folder in whose place commands get another, which they can write."""

    path: Path
    # None is an empty one, in memory.
    store: Path | None
    # Whether the store draws on `original_of(path)`.
    mirrors: bool = False


class Layout(Struct, frozen=True):
    """What a command may read and write. What no path covers can be read and not written.

    Paths are resolved, except those `needed`. Where they nest, the deepest decides, except that
    nothing under `protected` is writable.
    """

    temp: Path
    writable: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    # Exceptions to `hidden`.
    readable: tuple[Path, ...] = ()
    # Where programs and their files live. They stay in view when /tmp and /run are replaced.
    needed: tuple[Path, ...] = ()
    network: bool = False
    # Whether it has no proxy either.
    offline: bool = False
    # Those of `hidden` that are the user's checkouts, for which a worktree stands in.
    checkouts: tuple[Path, ...] = ()
    # What a command writes in these is thrown away when it ends.
    discarded: tuple[Path, ...] = ()
    layers: tuple[Layer, ...] = ()
    # The process in whose mount namespace the layers' stores are.
    overlay_holder: int | None = None
    # Symbolic links that are made again, since a layer covers them or their folder is hidden.
    links: tuple[Path, ...] = ()
    # Git's folders of objects, in which Seatbelt lets files be made and none be changed.
    add_only: tuple[Path, ...] = ()
    # Those of `hidden` whose files' status Seatbelt shows, so that git does not miss them.
    statable: tuple[Path, ...] = ()

    def with_scratch(self, folder: Path) -> "Layout":
        """Lets commands make new entries, in memory, in a folder that stays read-only."""
        with suppress(OSError):
            entries = list(islice(folder.iterdir(), MAX_SCRATCH_MOUNTS + 1))
            is_plain = access(folder, self.grants()) == "read" and not under(folder, self.protected)
            if is_plain and folder.parent != folder and len(entries) <= MAX_SCRATCH_MOUNTS:
                links = tuple(path for path in entries if path.is_symlink())
                readable = (*self.readable, *(path for path in entries if path not in links))
                layers = (*self.layers, Layer(folder, None))
                return replace(self, readable=readable, layers=layers, links=(*self.links, *links))
        return self

    def grants(self) -> Grants:
        """Lists each path's access, outermost first. For one path, the stricter comes later."""
        return _grants(self)

    def pinned(self) -> Sequence[Path]:
        """Lists the folders whose renaming would carry a path away from its rule."""
        return _pinned(self.grants())


# These two never look at the disk, and most commands have the layout of the one before.
@lru_cache(32)
def _grants(layout: Layout) -> Grants:
    writable = [path for path in layout.writable if not under(path, layout.protected)]
    grants = [(path, "write") for path in writable]
    readable = [path for path in (*layout.readable, *layout.writable) if path not in writable]
    grants += [(path, "read") for path in readable]
    grants += [(path, "discard") for path in layout.discarded]
    grants += [(layer.path, "layer") for layer in layout.layers]
    grants += [(path, "hide") for path in layout.hidden]
    opened = ("write", "discard", "layer")
    grants += [(path, "read") for path in layout.protected if access(path, grants) in opened]
    return tuple(sorted(dict.fromkeys(grants), key=lambda grant: len(grant[0].parts)))


@lru_cache(32)
def _pinned(grants: Grants) -> Sequence[Path]:
    parents = {parent for path, kind in grants if kind != "write" for parent in path.parents}
    return tuple(sorted(path for path in parents if access(path, grants) == "write"))


def access(path: Path, grants: Grants) -> str:
    """Returns what the deepest grant over the path says. Of equally deep ones, the last counts."""
    return access_by_name(str(path), {str(each): kind for each, kind in grants})


def access_by_name(name: str, kinds: Mapping[str, str]) -> str:
    """As `access`, for a caller that asks often and keeps the grants in a table."""
    while name not in kinds and name:
        name = name.rpartition("/")[0]
    return kinds[name] if name else kinds.get("/", "read")


def original_of(path: Path) -> Path:
    return ORIGINALS / path.relative_to("/")
