"""The `[search]` table."""

from typing import Literal

from treadle.core.content import Value
from treadle.settings.hooks import check_url

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"


class SearchConfig(Value, frozen=True):
    service: Literal["searxng", "brave"]
    # SearXNG's address, or an endpoint that stands in for Brave's.
    url: str | None = None
    # The variable that holds Brave's key.
    key_env: str = "BRAVE_API_KEY"

    def __post_init__(self) -> None:
        if self.url is not None:
            check_url(self.url)
        elif self.service == "searxng":
            raise ValueError("searxng needs the `url` of an instance")

    @property
    def endpoint(self) -> str:
        if self.service == "brave":
            return self.url or BRAVE_URL
        return f"{(self.url or '').rstrip('/').removesuffix('/search')}/search"
