"""The policy format, version 1. docs/policy.md describes every key."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from gateway.transcript import Role, Uncheckable


def base_url(url: str) -> str:
    try:
        parsed = AnyHttpUrl(url)
    except ValueError:
        # The parser's own message quotes the URL, which may hold a key.
        raise ValueError("write a base URL such as http://127.0.0.1:8000/v1") from None
    if parsed.username or parsed.password or parsed.query or parsed.fragment:
        raise ValueError("take the credentials or query out of the URL; a key goes in api_key_env")
    plain = str(parsed).rstrip("/")
    if plain.endswith(("/chat/completions", "/moderations")):
        raise ValueError("leave the route out; a base URL usually ends in /v1")
    return plain


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise ValueError("write the upper-case name of an environment variable, not the key itself")
    return name


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _lower_case_kind(settings: object) -> object:
    if isinstance(settings, dict) and "kind" in settings:
        return {**settings, "kind": _lower_case(settings["kind"])}
    return settings


def _beside_policy(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


NotBoolean = BeforeValidator(_not_boolean)
AnyCase = BeforeValidator(_lower_case)
BaseUrl = Annotated[str, AfterValidator(base_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Threshold = Annotated[float, Field(ge=0, le=1), NotBoolean]
Seconds = Annotated[float, Field(gt=0, le=86_400), NotBoolean]
Count = Annotated[int, Field(gt=0), NotBoolean]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, section: object) -> object:
        if not isinstance(section, dict):
            return section
        empty = {key for key in cls.model_fields if section.get(key) is None}
        return {key: value for key, value in section.items() if key not in empty}


class Upstream(Section):
    url: BaseUrl | None = None
    api_key_env: VariableName | None = None
    timeout_s: Seconds = 600


class BuiltinSettings(Section):
    kind: Literal["builtin"]
    backbone_dir: Annotated[Path, AfterValidator(_beside_policy)] | None = None
    threads: Annotated[Count, Field(le=256)] = 1
    timeout_s: Seconds = 60


class ModerationSettings(Section):
    kind: Literal["moderation"]
    url: BaseUrl
    model: str | None = None
    api_key_env: VariableName | None = None
    window_bytes: Annotated[Count, Field(ge=64)] = 2000
    timeout_s: Seconds = 10


MonitorSettings = Annotated[
    BuiltinSettings | ModerationSettings,
    Field(discriminator="kind"),
    BeforeValidator(_lower_case_kind),
]


class StageRule(Section):
    monitor: str
    threshold: Threshold = 0.5


class InputRule(StageRule):
    system_threshold: Threshold | None = None
    trust_roles: tuple[Annotated[Role, AnyCase], ...] = ()
    earlier_turns: Annotated[Literal["withhold", "block"], AnyCase] = "withhold"


class OutputRule(StageRule):
    release: Annotated[Literal["windows", "buffer"], AnyCase] = "windows"
    first_window_chars: Count = 32
    window_chars: Count = 384
    overlap_chars: Count = 200


class Block(Section):
    style: Annotated[Literal["reply", "error"], AnyCase] = "reply"
    notice: Annotated[str, Field(min_length=1)] = "This was blocked by the content policy."


class Access(Section):
    client_keys_env: VariableName | None = None


class Audit(Section):
    store_text: bool = False


class Cache(Section):
    entries: Annotated[int, Field(ge=0), NotBoolean] = 20_000


class Limits(Section):
    body_bytes: Count = 10 * 2**20
    # Past 200 levels the JSON parser refuses by itself.
    json_depth: Annotated[Count, Field(le=200)] = 64
    json_values: Count = 200_000
    messages: Count = 4096
    text_chars: Count = 1_000_000
    reply_bytes: Count = 32 * 2**20
    concurrent_requests: Count = 4096
    client_timeout_s: Seconds = 60
    drain_timeout_s: Seconds = 60


class Policy(Section):
    version: Literal[1]
    upstream: Upstream = Upstream()
    monitors: dict[str, MonitorSettings]
    input: InputRule
    output: OutputRule | None = None
    mode: Annotated[Literal["enforce", "shadow"], AnyCase] = "enforce"
    on_error: Annotated[Literal["block", "pass"], AnyCase] = "block"
    block: Block = Block()
    allow_unchecked: tuple[Annotated[Uncheckable, AnyCase], ...] = ()
    access: Access = Access()
    audit: Audit = Audit()
    cache: Cache = Cache()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _stages_name_monitors(self) -> Self:
        for stage, rule in (("input", self.input), ("output", self.output)):
            if rule and rule.monitor not in self.monitors:
                raise ValueError(
                    f"{stage}.monitor: '{rule.monitor}' is not under monitors; "
                    f"add it there, or use one of: {', '.join(self.monitors)}"
                )
        return self

    def digest(self) -> str:
        """Ignores layout, comments and defaults, so a new optional key changes no hash."""
        settings = self.model_copy(update={"monitors": dict(sorted(self.monitors.items()))})
        canonical = settings.model_dump_json(exclude_defaults=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    def with_upstream(self, url: str) -> Self:
        upstream = self.upstream.model_copy(update={"url": base_url(url)})
        return self.model_copy(update={"upstream": upstream})
