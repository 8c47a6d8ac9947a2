"""The files that hold objects: which ids they have, whether they are sound, and their way back."""

import hashlib
import os
import shutil
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from treadle.util.untrusted import READING, open_regular, read_regular
from treadle.workspace.git import CHUNK_BYTES, HASHES, matches_id
from treadle.workspace.git_state import disk
from treadle.workspace.locks import raise_if_cancelled

INDEX_MAGIC = b"\xfftOc"
FANOUT_BYTES = 256 * 4
# Git reads these in place of objects, and does without them.
DERIVED = (
    "info/commit-graph",
    "info/commit-graphs",
    "pack/multi-pack-index*",
    "pack/*.bitmap",
    "pack/*.rev",
)
BUNDLE = "bundle"
BUNDLE_FROM_OBJECTS = 200
# The lengths of the name and of the content that follow.
BUNDLE_HEADER = struct.Struct(">HQ")


def is_packed(name: str) -> bool:
    return name.startswith("objects/pack/")


def is_loose(name: str) -> bool:
    return name.startswith("objects/") and not is_packed(name)


def is_sound(folder: str | Path, name: str) -> bool:
    """Whether the file's content is what its name, or its own checksum, says."""
    path = Path(folder, name)
    with suppress(OSError):
        if is_packed(name):
            return path.suffix == ".promisor" or any(_ends_in_sum(path, n) for n in HASHES)
        id = path.name if name.startswith("lfs/") else path.parent.name + path.name
        with open_regular(path) as file:
            return len(id) in HASHES and matches_id(file, name, id)
    return False


def _ends_in_sum(path: Path, digits: int) -> bool:
    total = hashlib.new(HASHES[digits], usedforsecurity=False)
    with open_regular(path) as file:
        body = os.fstat(file.fileno()).st_size - digits // 2
        for at in range(0, body, CHUNK_BYTES):
            total.update(file.read(min(CHUNK_BYTES, body - at)))
        return total.digest() == file.read()


def ids_in(folder: str | Path, names: Iterable[str]) -> set[str]:
    """Lists the ids in those files. A pack counts only with its index, which git needs."""
    ids, names = set(), set(names)
    for name in names:
        if name.startswith("lfs/"):
            ids.add(name)
        elif not is_packed(name):
            ids.add(name.removeprefix("objects/").replace("/", ""))
        elif name.endswith(".idx") and f"{name.removesuffix('idx')}pack" in names:
            with suppress(OSError):
                ids.update(_listed(read_regular(Path(folder, name)), name))
    return ids


def _listed(index: bytes, name: str) -> Iterator[str]:
    size = 32 if len(Path(name).stem.rpartition("-")[2]) == 64 else 20
    # In the first version there is no header, and an offset comes before each id.
    start, gap = (8 + FANOUT_BYTES, 0) if index.startswith(INDEX_MAGIC) else (FANOUT_BYTES, 4)
    end = min(start + int.from_bytes(index[start - 4 : start]) * (size + gap), len(index))
    return (index[at : at + size].hex() for at in range(start + gap, end, size + gap))


def holding_others(pool: Path, names: Iterable[str], ids: set[str]) -> list[str]:
    """Picks the kept files that have an object that is not among `ids`."""
    units: dict[str, list[str]] = {}
    # Git finds a pack by its index, which therefore comes last.
    for name in sorted(names, key=lambda name: (name.endswith(".idx"), name)):
        units.setdefault(name.rpartition(".")[0] or name, []).append(name)
    return [name for unit in units.values() if ids_in(pool, unit) - ids for name in unit]


def in_pool(pool: Path) -> list[str]:
    files = (Path(above, name) for above, _, names in os.walk(pool) for name in names)
    return [str(path.relative_to(pool)) for path in files if path.name != disk.DRAFT]


def put_back(pool: Path, folder: str, names: Sequence[str]) -> list[str]:
    """Restores missing or damaged objects from the pool. Returns those with no sound copy."""
    failed = []
    for name in names:
        if is_sound(folder, name):
            continue
        if is_sound(pool, name):
            # Never a link, through which the next command could reach the kept file.
            disk.copy(pool / name, disk.make_way(folder, name), 0o444)
        else:
            failed.append(name)
    for path in (each for found in DERIVED for each in Path(folder, "objects").glob(found)):
        if names and path == path.resolve():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return failed


def set_aside(folder: str, names: Iterable[str]) -> None:
    """Moves damaged files away, since git stops at one and would not write its object again."""
    for name in names:
        stem = name.rpartition(".")[0]
        for each in (f"{stem}.idx", f"{stem}.pack") if name.endswith((".idx", ".pack")) else [name]:
            if os.path.lexists(path := disk.make_way(folder, each)):
                path.replace(disk.make_way(folder, f"lost-found/damaged/{each}"))


def write_bundle(pool: Path, folder: str, sizes: Mapping[str, int]) -> None:
    """Keeps many loose objects in one file, which is several times quicker than a file each."""
    with disk.replacing(pool / BUNDLE) as bundle:
        for name, size in sizes.items():
            raise_if_cancelled()
            # Git may be packing them.
            with suppress(FileNotFoundError, PermissionError):
                descriptor = os.open(f"{folder}/{name}", READING)
                try:
                    content = os.read(descriptor, size)
                finally:
                    os.close(descriptor)
                bundle.write(BUNDLE_HEADER.pack(len(name), len(content)) + name.encode() + content)


def unpack_bundle(pool: Path) -> None:
    """Gives each object its own file in the pool, if that has not been done."""
    if not (path := pool / BUNDLE).exists():
        return
    with path.open("rb") as bundle:
        while len(header := bundle.read(BUNDLE_HEADER.size)) == BUNDLE_HEADER.size:
            name, content = map(bundle.read, BUNDLE_HEADER.unpack(header))
            disk.write(pool / name.decode(), content, 0o400, sync=False)
    path.unlink()
