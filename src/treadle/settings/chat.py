"""The `[chat.telegram]` and `[chat.lark]` tables."""

from treadle.core.content import Value
from treadle.settings.hooks import check_url

TELEGRAM_VARIABLE = "TELEGRAM_BOT_TOKEN"
LARK_VARIABLE = "LARK_APP_SECRET"


class TelegramConfig(Value, frozen=True):
    # Users' numeric ids. A user name can pass to somebody else.
    allow: tuple[int, ...] = ()
    key_env: str = TELEGRAM_VARIABLE
    url: str = "https://api.telegram.org"

    def __post_init__(self) -> None:
        check_url(self.url)


class LarkConfig(Value, frozen=True):
    app_id: str
    # Users' open ids.
    allow: tuple[str, ...] = ()
    key_env: str = LARK_VARIABLE
    url: str = "https://open.larksuite.com"

    def __post_init__(self) -> None:
        check_url(self.url)
        if not all(id.startswith("ou_") for id in self.allow):
            raise ValueError("`allow` lists open ids, which begin with ou_")


ServiceConfig = TelegramConfig | LarkConfig


class ChatConfig(Value, frozen=True):
    telegram: TelegramConfig | None = None
    lark: LarkConfig | None = None

    @property
    def services(self) -> dict[str, ServiceConfig]:
        """Those that are configured, by the name of the table, the adapter and the extra."""
        tables = {"telegram": self.telegram, "lark": self.lark}
        return {name: table for name, table in tables.items() if table}

    @property
    def secret_variables(self) -> list[str]:
        named = [table.key_env for table in self.services.values()]
        return [TELEGRAM_VARIABLE, LARK_VARIABLE, *named]
