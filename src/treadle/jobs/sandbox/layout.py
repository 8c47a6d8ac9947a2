"""What a confined command may reach, whichever back end enforces it."""

from pathlib import Path

from msgspec import Struct


class Layout(Struct, frozen=True):
    """Paths are resolved, except those `needed`. What none covers can be read and not written.

    Where paths nest, the deepest decides, except that nothing under `protected` is writable.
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

    def grants(self) -> list[tuple[Path, str]]:
        """Each path's access, outermost first. For one path, the stricter comes later."""
        writable = [path for path in self.writable if not under(path, self.protected)]
        grants = [(path, "write") for path in writable]
        grants += [
            (path, "read") for path in (*self.readable, *self.writable) if path not in writable
        ]
        grants += [(path, "hide") for path in self.hidden]
        grants += [(path, "read") for path in self.protected if access(path, grants) == "write"]
        return sorted(dict.fromkeys(grants), key=lambda grant: len(grant[0].parts))

    def pinned(self) -> list[Path]:
        """Folders that must not be renamed, since that would carry a path away from its rule."""
        grants = self.grants()
        parents = {parent for path, kind in grants if kind != "write" for parent in path.parents}
        return sorted(path for path in parents if access(path, grants) == "write")


def access(path: Path, grants: list[tuple[Path, str]]) -> str:
    """What the deepest grant over the path says. Of equally deep ones, the last counts."""
    kinds = dict(grants)
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), "read")


def under(path: Path, folders: tuple[Path, ...]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
