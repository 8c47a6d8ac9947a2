"""The `[sandbox]` table."""

from treadle.core.content import Value


class SandboxConfig(Value, frozen=True):
    enabled: bool = True
    # Where no sandbox works, refuse commands instead of running them unconfined.
    required: bool = False
    network: bool = False
    # What commands and checks may reach, besides the user's package indexes.
    hosts: tuple[str, ...] = ()
    # False closes the package indexes too.
    indexes: bool = True
    # Whether commands get the tokens in the package managers' settings without a question.
    tokens: bool = False
    # The variables with a credential that commands may have.
    env: tuple[str, ...] = ()
    # More folders that commands may write in `auto`, such as a package cache.
    writable: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.required and not self.enabled:
            raise ValueError("the sandbox cannot be both required and not enabled")
        for path in self.writable:
            if not path.startswith(("/", "~/")) or "\0" in path:
                raise ValueError(f"the writable path {path!r} must begin with / or ~/")
        for name in self.env:
            if not name or any(char in "=*$" or char.isspace() for char in name):
                raise ValueError(f"env takes the names of variables, and {name!r} is not one")
        if self.hosts:
            from treadle.core.hosts import Host

            for text in self.hosts:
                Host.parse(text)
