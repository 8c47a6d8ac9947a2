"""macOS: a Seatbelt profile for `sandbox-exec`. Paths are parameters, never part of its text."""

from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.launcher import Launch
from treadle.jobs.sandbox import temp_folders
from treadle.jobs.sandbox.bubblewrap import trial
from treadle.jobs.sandbox.layout import Layout, access
from treadle.util.files import under

PROGRAM = "/usr/bin/sandbox-exec"
RUFF_CONFIGS = (".ruff.toml", "ruff.toml", "pyproject.toml")
IPV4 = "-Djava.net.preferIPv4Stack=true"
RULES = {
    # Files only: the machine's temporary folders also hold the sockets of agents.
    "share": ("(allow file-write* (subpath {0}))",),
    "write": (
        "(allow file-read* file-write* (subpath {0}))",
        "(allow network-bind network-inbound (local unix-socket (subpath {0})))",
        "(allow network-outbound (remote unix-socket (subpath {0})))",
    ),
    "read": ("(allow file-read* (subpath {0}))", "(deny file-write* (subpath {0}))"),
    "hide": (
        "(deny file-read* file-write* (subpath {0}))",
        "(deny network-outbound (remote unix-socket (subpath {0})))",
    ),
    # Git writes an object under a temporary name, and then links it to its own.
    "add": (
        "(allow file-write-create file-write-times (subpath {0}))",
        '(allow file-write* (require-all (subpath {0}) (regex #"/tmp_[a-z]+_[^/]+$")))',
    ),
    "pin": ("(deny file-write-unlink (literal {0}))",),
    # Resolving a path looks at each folder above it. A hidden one still cannot be listed.
    "pass": ("(allow file-read-metadata (literal {0}))",),
    "stat": ("(allow file-read-metadata (subpath {0}))",),
}
# Go and Apple's own TLS have it verify certificates. It can fetch the addresses that they name.
TRUST = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
NETWORK = """\
(allow network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd"))"""

# Each of these is refused by a profile that lacks one of the temporary folders.
PROBE = """\
folder=$(/usr/bin/mktemp -d) && /bin/rmdir "$folder" && cd / && /bin/cat <<END
a here-document
END"""


class Seatbelt:
    name = "Seatbelt"

    def wrap(self, launch: Launch, layout: Layout) -> Launch:
        layout = replace(layout, writable=(*layout.writable, layout.temp))
        grants, shared = layout.grants(), temp_folders.shared()
        # A project or a home in a temporary folder is no temporary file.
        kept = sorted({*layout.needed, *layout.protected} - set(shared))
        closed = [(at, "read") for at in kept if under(at, shared) and access(at, grants) == "read"]
        grants = sorted([*closed, *grants], key=lambda grant: len(grant[0].parts))
        above = {parent for path, kind in grants if kind != "hide" for parent in path.parents}
        # ruff passes over a folder that it cannot list, but fails on a config that it cannot read.
        above |= {top / name for top in layout.checkouts for name in ("", *RUFF_CONFIGS)}
        grants += [(path, "add") for path in layout.add_only]
        grants += [(path / "info", "read") for path in layout.add_only]
        grants += [(path, "pin") for path in layout.pinned()]
        grants += [(path, "pass") for path in sorted({*above, *layout.links})]
        grants += [(path, "stat") for path in layout.statable]
        lines = [Path(__file__).with_name("seatbelt.sb").read_text()]
        lines += [] if layout.offline else [TRUST]
        lines += [NETWORK] if layout.network else []
        grants = [*((path, "share") for path in shared), *grants]
        parameters = []
        for number, (path, kind) in enumerate(grants):
            parameters.append(f"-DP{number}={path}")
            lines += [rule.format(f'(param "P{number}")') for rule in RULES[kind]]
        argv = (PROGRAM, "-p", "\n".join(lines), *parameters, "--", *launch.argv)
        env = {**launch.env, "TMPDIR": str(layout.temp)}
        if not layout.network:
            # A dual-stack socket connects to ::ffff:127.0.0.1, which only "*" would let it reach.
            env["JAVA_TOOL_OPTIONS"] = f"{IPV4} {env.get('JAVA_TOOL_OPTIONS', '')}".rstrip()
        return replace(launch, argv=argv, env=env)

    def probe(self) -> str:
        """Tries every kind of rule, so that a profile that macOS rejects is found out here."""
        import tempfile

        with tempfile.TemporaryDirectory() as name:
            temp = Path(name).resolve()
            layout = Layout(temp, protected=(temp / "a",), hidden=(temp / "b",), network=True)
            layout = replace(layout, add_only=(temp / "c",), statable=(temp / "b",))
            launch = self.wrap(Launch(("/bin/bash", "-c", PROBE), "/", {}), layout)
            return trial(tuple(launch.argv))
