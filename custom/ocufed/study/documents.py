"""Reading YAML that a person wrote, and wording what is wrong with it."""

import difflib
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ocufed.errors import OcufedError
from ocufed.study.problems import Problem

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000

Location = tuple[str, ...]


class _Loader(yaml.SafeLoader):
    """Plain values as in YAML 1.2's JSON schema. All else stays as written, for the setting's type to read.

    PyYAML's own YAML 1.1 makes 8 of `010` and False of `off`, and YAML 1.2's core schema 7 of a site `007`.
    """

    yaml_implicit_resolvers = {
        None: [
            (f"tag:yaml.org,2002:{kind}", re.compile(f"(?:{pattern})$"))
            for kind, pattern in {
                "null": "null|Null|NULL|~|",
                "bool": "true|false",
                "int": "0|-?[1-9][0-9]*",
                "float": r"-?(0|[1-9][0-9]*)\.[0-9]+(e[-+][0-9]+)?",
                "merge": "<<",
            }.items()
        ]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML keeps the last of two equal keys, which would drop an arm without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' stands twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return _written_out(yaml.load(text, _Loader), iter(range(MAX_VALUES)))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OcufedError(
            f"{source}{line}: {error.problem}. Check the keys, brackets and indentation (spaces, not tabs)."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise OcufedError(f"{source} cannot be read as YAML ({cause}). Save it as UTF-8 text.") from None
    except (OverflowError, RecursionError):
        raise OcufedError(f"{source} holds more than {MAX_VALUES:,} values, or refers to itself.") from None


def _written_out(value: Any, allowance: Iterator[int]) -> Any:
    """Return a copy without YAML's aliases, so that a change in one place changes no other."""
    if next(allowance, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {key: _written_out(item, allowance) for key, item in value.items()}
    if isinstance(value, list):
        return [_written_out(item, allowance) for item in value]
    return value


def read_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise OcufedError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is no settings file.")
    document = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise OcufedError(f"{path} holds no settings. It should have lines of the form `key: value`.")
    return document


def explain(error: ValidationError, schema: type[BaseModel], document: Any) -> dict[Location, Problem]:
    """Return one problem for each setting that `schema` refused, by its place in the document."""
    found: dict[Location, list[Any]] = {}
    for entry in error.errors():
        found.setdefault(_location(entry, document), []).append(entry)
    # A list with a bad item is also reported as too short; the item is the cause.
    causes = [at for at in found if not any(other[: len(at)] == at != other for other in found)]
    return {at: Problem(".".join(at), _wording(found[at], schema, at)) for at in causes}


def _location(entry: Any, document: Any) -> Location:
    """Return the error's place in the document, without pydantic's names for a union's branches."""
    location = []
    for part in entry["loc"]:
        if (isinstance(document, dict) and part in document) or (
            isinstance(document, list) and isinstance(part, int)
        ):
            document = document[part]
        elif str(part)[0].isupper():
            continue
        elif entry["type"] != "missing":
            break
        location.append(str(part))
    return tuple(location)


def _wording(entries: list[Any], schema: type[BaseModel], location: Location) -> str:
    kind, value = entries[0]["type"], entries[0]["input"]
    if kind == "missing":
        return "this setting is required. Add it."
    if kind == "extra_forbidden":
        known = _keys_at(schema, location[:-1])
        nearest = difflib.get_close_matches(location[-1].lower(), known, n=1, cutoff=0.5)
        return "unknown key. " + (f"Did you mean '{nearest[0]}'?" if nearest else f"Use: {', '.join(known)}.")
    if kind == "string_pattern_mismatch":
        return f"{value!r:.60} is no usable name. Use letters, digits, - and _, and begin with a letter."
    if location == ("format_version",):
        return "this file was written for a newer Ocufed. Upgrade to use it."
    wanted = dict.fromkeys(_wanted(entry) for entry in entries)
    return f"{value!r:.60} is not allowed. It should {', or '.join(wanted)}."


def _wanted(entry: Any) -> str:
    if entry["type"] in ("model_type", "dict_type"):
        return "be settings of the form {key: value}"
    if entry["type"] == "tuple_type":
        return "be a list such as [a, b]"
    if entry["type"] == "too_short":
        least = entry["ctx"]["min_length"]
        return "have at least one entry" if least == 1 else f"be a list of at least {least} values"
    if entry["type"] in ("bool_type", "bool_parsing"):
        return "be true or false"
    if entry["type"] == "string_type":
        return "be text"
    return str(entry["msg"]).split("should ", 1)[-1].split(", unable")[0]


def _keys_at(schema: Any, location: Location) -> list[str]:
    parts = iter(location)
    for part in parts:
        kind = schema.model_fields[part].annotation
        if typing.get_origin(kind) in (dict, tuple):
            next(parts, None)  # The name of an arm, or a place in a list.
        schema = next(_blocks_in(kind))
    return list(schema.model_fields)


def _blocks_in(kind: Any) -> Iterator[type[BaseModel]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield kind
    for each in typing.get_args(kind):
        yield from _blocks_in(each)
