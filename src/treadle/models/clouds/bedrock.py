"""Amazon Bedrock, which serves Messages on two endpoints that name their models differently."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.models.apis.messages import BedrockApi
from treadle.models.clouds.base import Cloud, checked_region

DEFAULT_REGION = "us-east-1"
# What the name of an inference profile can begin with. Only the first lets a request go anywhere.
GEOGRAPHIES = ("global", "us", "eu", "apac", "jp", "au")


def on_mantle(model: str) -> bool:
    """Whether the name is one of bedrock-mantle's, which have no geography and no version."""
    return model.startswith("anthropic.") and not re.search(r"-v\d", model)


class Bedrock(Cloud):
    vendor = "aws"
    api = BedrockApi
    source = "AWS credentials"
    sign_in_hint = (
        "Run `aws sso login` or `aws configure`, or set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK."
    )
    not_found_hint = "Check the name with `treadle models bedrock`, and the region in AWS_REGION."
    switch = "CLAUDE_CODE_USE_BEDROCK"
    signs_of_use = ("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL")

    @cached_property
    def region(self) -> str:
        named = self.variable("AWS_REGION", "AWS_DEFAULT_REGION")
        return checked_region(named or self._profiles_region() or DEFAULT_REGION)

    def base_url(self, model: str) -> str:
        if on_mantle(model):
            own = self.variable("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
            return own or f"https://bedrock-mantle.{self.region}.api.aws/anthropic"
        own = self.variable("ANTHROPIC_BEDROCK_BASE_URL")
        return f"{own.rstrip('/') or self._host('bedrock-runtime')}/anthropic"

    def local_name(self, model: str) -> str:
        """Keeps the requests of Claude Code's users in their region's geography, as it does."""
        # A region that cannot be read is reported when a model is opened.
        with suppress(UsageError):
            if self.switched_on:
                return f"{self._geography}.{model.partition('.')[2]}"
        return model

    @property
    def _geography(self) -> str:
        if self.region.startswith("us-gov-"):
            return "us-gov"
        if (chosen := self.variable("ANTHROPIC_BEDROCK_REGION_PREFIX").lower()) in GEOGRAPHIES:
            return chosen
        return area if (area := self.region.partition("-")[0]) in ("us", "eu") else "global"

    def path_prefix(self, model: str) -> str:
        return ""

    def listing_url(self, base_url: str) -> str:
        root = re.sub(r"(/anthropic)?(/v1)?/?$", "", base_url, count=1)
        host = self._host("bedrock") if root == self._host("bedrock-runtime") else root
        return f"{host}/inference-profiles?maxResults=1000"

    def authorized(
        self, url: str, headers: dict[str, str], body: bytes | None, model: str
    ) -> tuple[str, dict[str, str]]:
        keys = self.key.current
        if not keys.id:
            # Only the runtime's Messages route takes a Bedrock API key as Anthropic's is taken.
            if (on_mantle(model) or not model) and (key := headers.pop("x-api-key", "")):
                headers.setdefault("authorization", f"Bearer {key}")
            return url, headers
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        request = AWSRequest("GET" if body is None else "POST", url, headers, body)
        signer = Credentials(keys.id, keys.secret, keys.session_token or None)
        service = "bedrock-mantle" if on_mantle(model) else "bedrock"
        SigV4Auth(signer, service, self.region).add_auth(request)
        return url, {name.lower(): value for name, value in request.headers.items()}

    def _host(self, service: str) -> str:
        return f"https://{service}.{self.region}.amazonaws.com"

    def _profiles_region(self) -> str:
        import configparser

        profile = self.variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE") or "default"
        home = Path(self.variable("HOME") or os.path.expanduser("~"))
        config = self.variable("AWS_CONFIG_FILE") or "~/.aws/config"
        keys = self.variable("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
        for name, sections in (keys, [profile]), (config, [f"profile {profile}", profile]):
            path = home / name[2:] if name.startswith("~/") else Path(name)
            parser = configparser.RawConfigParser(strict=False)
            try:
                parser.read(path, "utf-8-sig")
            except (configparser.Error, UnicodeError):
                # The parser's message quotes the line, which may hold a key.
                hint = "Mend it, or set AWS_REGION."
                raise UsageError(f"cannot read the region from {path}", hint) from None
            for section in sections:
                if region := parser.get(section, "region", fallback=""):
                    return region
        return ""
