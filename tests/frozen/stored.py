"""A home and its project, as two text files that can be laid out again anywhere.

`NNN.sql` is the store. `NNN.jsonl` has one line for each other file. Nothing here imports Treadle:
this is how a release laid a home out, whatever a later version would do.
"""

import base64
import hashlib
import json
import os
import re
import sqlite3
import stat
import sys
import zlib
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).with_name("homes")
HOME, PROJECT, EXPORT = "user/.treadle", "project", "export.jsonl"
STORE = f"{HOME}/store.db"
# A second repository, whose origin is on a stand-in for GitHub.
HOSTED = "hosted"


def names():
    """The oldest first."""
    return sorted(path.stem for path in FOLDER.glob("*.sql"))


def pack(root, url):
    """The text of both files, by suffix."""
    paths = sorted(path for path in root.rglob("*") if not str(path).startswith(f"{root}/{STORE}"))
    entries = [_entry(root, path) for path in paths if not path.is_socket()]
    texts = {".sql": _dump(root / STORE), ".jsonl": "".join(f"{json.dumps(e)}\n" for e in entries)}
    folders = [str(path.relative_to(root)) for path in root.glob(f"{HOME}/worktrees/*/work")]
    for mark, value in _local_values(root, url, [PROJECT, *folders]).items():
        texts = {suffix: text.replace(value, mark) for suffix, text in texts.items()}
    return texts


def unpack(name, root, url):
    def read(suffix):
        text = (FOLDER / name).with_suffix(suffix).read_text()
        folders = set(re.findall(r"@SNAPSHOTS ([^@]+)@", text))
        for mark, value in _local_values(root, url, folders).items():
            text = text.replace(mark, value)
        return text

    for line in read(".jsonl").splitlines():
        _lay(root, json.loads(line))
    with closing(sqlite3.connect(root / STORE, isolation_level=None)) as store:
        store.create_function("crc32", 2, zlib.crc32)
        store.executescript(read(".sql"))
        if store.execute("PRAGMA user_version").fetchone() == (2,):
            _seal(store)


def _seal(store):
    """Bodies hold paths, which differ here, so format 2's digests and checksums are made anew."""

    def checksum(session, place, body):
        return zlib.crc32(session.encode()) + zlib.crc32(body, zlib.crc32(str(place).encode()))

    store.create_function("checksum", 3, checksum)
    store.create_function("place", 2, "{} {!r}".format)
    store.create_function("expanded", 1, lambda body: expanded(body, contents))
    store.execute("BEGIN")
    for old, body in store.execute("SELECT digest, body FROM contents").fetchall():
        renaming = [old, hashlib.sha256(body).hexdigest()]
        for table in ("contents", "content_uses"):
            store.execute(f"UPDATE {table} SET digest = ?2 WHERE digest = ?1", renaming)
        for table in ("events", "checkpoints"):
            store.execute(f"UPDATE {table} SET body = CAST(replace(body, ?, ?) AS BLOB)", renaming)
    contents = dict(store.execute("SELECT digest, body FROM contents"))
    store.execute("UPDATE events SET checksum = checksum(session, place(seq, at), body)")
    store.execute("UPDATE checkpoints SET checksum = checksum(session, 1, expanded(body))")
    store.execute("UPDATE mailbox SET checksum = checksum(session, key, body) WHERE body NOT NULL")
    store.execute("UPDATE questions SET checksum = checksum(session, id, body)")
    store.execute("COMMIT")


def expanded(body, contents):
    return re.sub(rb'"\\/contents/(\w{64})"', lambda found: contents[found[1].decode()], body)


def rows(root):
    """Each table's rows, as dictionaries."""
    with closing(sqlite3.connect(root / STORE)) as store:
        store.row_factory = sqlite3.Row
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [name for (name,) in store.execute(query)]
        return {name: [*map(dict, store.execute(f"SELECT * FROM {name}"))] for name in tables}


def _local_values(root, url, folders):
    """What depends on where the home lies. Some files are named for a folder's path."""

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    project = root / PROJECT
    return {
        "@ROOT@": str(root),
        "@MODEL@": url,
        "@PYTHON@": sys.executable,
        # An evaluation's runs list the folders that they may read.
        '"@VENV@"': f'"{sys.prefix}"',
        '"@PYTHON PREFIX@"': f'"{sys.base_prefix}"',
        "@TRUST@": digest(f"{project}/.git"),
        "@RULES@": digest(str(project))[:16],
        "@LEDGER@": digest(str(root / HOSTED))[:12],
        **{f"@SNAPSHOTS {f}@": digest(f"{root / f}\0{root / f}")[:16] for f in folders},
    }


def _dump(path):
    def as_text(blob):
        text = bytes.fromhex(blob[1]).decode().replace("'", "''")
        return f"CAST('{text}' AS BLOB)"

    with closing(sqlite3.connect(path)) as store:
        (version,) = store.execute("PRAGMA user_version").fetchone()
        script = "\n".join([*store.iterdump(), f"PRAGMA user_version = {version};\n"])
    return re.sub(r"(?<=[(,])X'([0-9A-F]*)'", as_text, script)


def _entry(root, path):
    entry = {"path": str(path.relative_to(root)), "mode": f"{path.lstat().st_mode:o}"}
    if path.is_symlink():
        return entry | {"target": os.readlink(path)}
    if not path.is_file():
        return entry
    if path.is_relative_to(root / HOME / "environments"):
        # No copy of a folder has its identity. A PATH that is gone gives way to the reader's.
        record = json.loads(path.read_text()) | {"identity": ""}
        record["values"]["PATH"] = str(root / "bin")
        return entry | {"text": json.dumps(record)}
    try:
        return entry | {"text": path.read_bytes().decode()}
    except UnicodeError:
        return entry | {"base64": base64.b64encode(path.read_bytes()).decode()}


def _lay(root, entry):
    path, mode = root / entry["path"], int(entry["mode"], 8)
    if stat.S_ISLNK(mode):
        return path.symlink_to(entry["target"])
    if stat.S_ISDIR(mode):
        path.mkdir(exist_ok=True)
    elif stat.S_ISFIFO(mode):
        os.mkfifo(path)
    elif "text" in entry:
        path.write_bytes(entry["text"].encode())
    else:
        path.write_bytes(base64.b64decode(entry["base64"]))
    return path.chmod(stat.S_IMODE(mode))
