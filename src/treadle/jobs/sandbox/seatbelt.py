"""macOS: a Seatbelt profile for `sandbox-exec`. Paths are parameters, never part of its text."""

from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.launcher import Launch
from treadle.jobs.sandbox.bubblewrap import trial
from treadle.jobs.sandbox.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"
RULES = {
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
    "pin": ("(deny file-write-unlink (literal {0}))",),
    # Resolving a path looks at each folder above it.
    "pass": ("(allow file-read-metadata (literal {0}))",),
}
NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))"""


class Seatbelt:
    name = "Seatbelt"

    def wrap(self, launch: Launch, layout: Layout) -> Launch:
        layout = replace(layout, writable=(*layout.writable, layout.temp))
        grants = layout.grants()
        above = {parent for path, kind in grants if kind != "hide" for parent in path.parents}
        grants += [(path, "pin") for path in layout.pinned()]
        grants += [(path, "pass") for path in sorted(above)]
        lines = [Path(__file__).with_name("seatbelt.sb").read_text()]
        lines += [NETWORK] if layout.network else []
        parameters = []
        for number, (path, kind) in enumerate(grants):
            parameters.append(f"-DP{number}={path}")
            lines += [rule.format(f'(param "P{number}")') for rule in RULES[kind]]
        argv = (PROGRAM, "-p", "\n".join(lines), *parameters, "--", *launch.argv)
        return replace(launch, argv=argv, env={**launch.env, "TMPDIR": str(layout.temp)})

    def probe(self) -> str:
        """Tries every kind of rule, so that a profile that macOS rejects is found out here."""
        temp = Path("/private/var/empty")
        layout = Layout(temp, protected=(temp / "a",), hidden=(temp / "b",), network=True)
        return trial(tuple(self.wrap(Launch(("/bin/sh", "-c", ":"), "/", {}), layout).argv))
