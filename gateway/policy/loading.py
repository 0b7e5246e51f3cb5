"""From a file or a preset's name to a policy, or to an error that says what to mend."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from gateway.policy.schema import Policy

DEFAULT_PRESET = "builtin"
MAX_POLICY_BYTES = 2**20


class PolicyError(ValueError):
    """The policy, or something it names, cannot be used as it stands."""


def presets() -> dict[str, Path]:
    # The wheel carries a copy of the checkout's policies/ folder.
    packaged = Path(__file__).with_name("presets")
    folder = packaged if packaged.is_dir() else Path(__file__).parents[2] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file, or the preset of that name. Raises PolicyError."""
    file = Path(path) if Path(path).is_file() else presets().get(str(path), Path(path))
    try:
        return Policy.model_validate(_read_yaml(file), context={"folder": file.parent})
    except ValidationError as invalid:
        raise PolicyError(
            "\n".join(f"{file}: {_explain(error)}" for error in invalid.errors())
        ) from None


def secret_from(variable: str, policy_key: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not secret:
        raise PolicyError(f"{policy_key}: {variable} is not set; export it, or remove this key")
    if not (secret.isascii() and "".join(secret.split()).isprintable()):
        raise PolicyError(f"{policy_key}: {variable} holds characters that no header can carry")
    return secret


def _read_yaml(file: Path) -> dict[Any, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise PolicyError(
            f"{file}: {error.strerror}; give a policy file or a preset ({', '.join(presets())})"
        ) from None
    if len(content) > MAX_POLICY_BYTES:
        raise PolicyError(f"{file}: larger than {MAX_POLICY_BYTES} bytes; is it a policy?")
    try:
        document = YAML(typ="safe", pure=True).load(content)
    except MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a pasted key.
        problem = str(error.problem).partition(" with value")[0]
        raise PolicyError(
            f"{file}: line {error.problem_mark.line + 1}: {problem}; write each key once, "
            "use plain spaces, and quote text that holds a colon"
        ) from None
    except (YAMLError, RecursionError, TypeError, ValueError):
        raise PolicyError(f"{file}: not readable as YAML; save it as UTF-8 text") from None
    if not isinstance(document, dict):
        raise PolicyError(f"{file}: expected the keys version, monitors and input")
    return document


def _explain(error: ErrorDetails) -> str:
    location = error["loc"]
    # Pydantic puts a monitor's kind in the path, where the file has no such key.
    path = (*location[:2], *location[3:]) if location[:1] == ("monitors",) else location
    key, context = ".".join(map(str, path)), error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden" | "invalid_key" if path[:-1] != ("monitors",):
            known = _keys_at(location[:-1])
            nearest = difflib.get_close_matches(str(location[-1]).lower(), known, n=1)
            hint = f"did you mean '{nearest[0]}'? " if nearest else ""
            mend = f"unknown key; {hint}The keys here are: {', '.join(known)}"
        case "missing":
            mend = "missing; add 'version: 1'" if key == "version" else "missing; add this key"
        case "union_tag_invalid":
            key += ".kind"
            mend = f"'{context['tag']}' is unknown; use one of {context['expected_tags']}"
        case "union_tag_not_found":
            key, mend = f"{key}.kind", "missing; add this key, as in 'kind: builtin'"
        case "model_type" | "model_attributes_type" | "dict_type":
            mend = "should hold keys and values, indented under it or inside { }"
        case "tuple_type":
            mend = "should be a list, written inside [ ]"
        case "float_parsing":
            mend = "should be a number such as 0.5, without a unit"
        case "int_parsing":
            mend = "should be a whole number, without a unit or separators"
        case _:
            mend = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{key}: {mend}" if key else mend


def _keys_at(location: Sequence[int | str]) -> list[str]:
    root = Policy.model_json_schema()
    node = root
    for step in location:
        if "discriminator" in node:
            node = {"$ref": node["discriminator"]["mapping"][step]}
        else:
            node = (
                node["properties"][step] if "properties" in node else node["additionalProperties"]
            )
        if reference := node.get("anyOf", [node])[0].get("$ref"):
            node = root["$defs"][reference.rpartition("/")[2]]
    return list(node["properties"])
