"""The fields of what users write, of what they get back, and of what is stored."""

import json
from functools import cache
from typing import get_args, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from massloop import Client
from massloop.adapters.artifacts.merged import Footing
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.rpc.tokens import Grants
from massloop.admin.backup import archive
from massloop.analysis.comparison import Comparison
from massloop.analysis.measurement import Measured
from massloop.audit import bundle
from massloop.audit.statement import Statement
from massloop.domain.contract import Contract
from massloop.domain.dataset import DatasetManifest, DecodedWindows, Window
from massloop.domain.presets import PRESETS
from massloop.domain.study import Study
from massloop.domain.task import SealedChecks, Task
from massloop.domain.workflow import Workflow
from massloop.project.config import Config
from massloop.project.terms import MandateFile
from massloop_executor.state import Snapshot
from tests.compatibility.calling import Secrets, methods

STORED = (Task, SealedChecks, Study, Tree, Footing, Snapshot, DatasetManifest, DecodedWindows)
STORED += (Window, Statement, Grants, bundle.Line)
"""But for those that results hold, such as the mandate, and the two manifests."""
_LIMITS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
    "multipleOf": "multiple of",
    "minLength": "length >=",
    "maxLength": "length <=",
    "minItems": "length >=",
    "maxItems": "length <=",
    "maxProperties": "length <=",
    "pattern": "matching",
}
_PATTERNS = {
    "^sha256:[0-9a-f]{64}$": "digest",
    "^[0-9a-f]{64}$": "hex256",
    "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$": "name",
}


def written():
    yield from _lines(_written())
    for name, preset in PRESETS.items():
        for section, values in preset.items():
            for key, value in values.items():
                yield f"preset {name}: {section}.{key} = {json.dumps(value)}"


def results():
    yield from _lines(_results(), but=_written())


def stored():
    yield from _lines(_definitions(STORED), but=_written() | _results())
    for name, module in (("Bundle", bundle), ("Backup", archive)):
        own = _definitions([module.Manifest]).items()
        yield from _lines({name + kind: schema for kind, schema in own})


@cache
def _written():
    return _definitions([Config, MandateFile, Workflow, Contract])


@cache
def _results():
    late = {"Comparison": Comparison, "Measured": Measured}
    called = [*methods(Client).values(), *methods(Secrets).values()]
    returned = [get_type_hints(method, localns=late)["return"] for method in called]
    kinds = [kind for each in returned for kind in get_args(each) or [each]]
    return _definitions([kind for kind in kinds if issubclass(kind, BaseModel)])


def _definitions(kinds):
    found = models_json_schema([(kind, "validation") for kind in set(kinds)])[1]["$defs"]
    assert not [name for name in found if "__" in name], "two public types have one name"
    for kind in _models(kinds, set()):
        fields = kind.model_fields.items()
        always = [field.alias or name for name, field in fields if not field.exclude_if]
        found[kind.__name__]["always"] = always
    return found


def _models(kinds, seen):
    """Those among `kinds`, and in their fields at any depth."""
    for kind in kinds:
        if isinstance(kind, type(BaseModel)) and kind not in seen:
            seen.add(kind)
            _models([field.annotation for field in kind.model_fields.values()], seen)
        _models(get_args(kind), seen)
    return seen


def _lines(definitions, but=()):
    for name, schema in sorted(definitions.items()):
        # `Config` has each key of `Settings`.
        if name in but or name == "Settings" or "properties" not in schema:
            continue
        is_input = schema.get("additionalProperties") is False
        if is_input:
            yield f"{name} requires {', '.join(sorted(schema.get('required', ()))) or 'nothing'}"
            # One more field here, or another order, would change the digests of old documents.
            yield f"{name} is stored as {', '.join(schema['always'])}"
        for key, field in schema["properties"].items():
            choices = []
            kind = _kind(field, choices)
            has_default = is_input and "default" in field and "$ref" not in field
            default = f" = {json.dumps(field['default'])}" if has_default else ""
            yield f"{name}.{key}: {kind}{default}"
            yield from (f"{name}.{key} may be {json.dumps(choice)}" for choice in choices)


def _kind(schema, choices):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(_kind(each, choices) for each in schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        choices += schema.get("enum") or [schema["const"]]
        return "choice"
    if schema.get("pattern") in _PATTERNS:
        return _PATTERNS[schema["pattern"]]
    kind = schema.get("format") or schema.get("type", "any")
    if kind == "array":
        parts = schema.get("prefixItems") or [schema["items"]]
        kind = f"[{', '.join(_kind(part, choices) for part in parts)}]"
    elif kind == "object":
        values = [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]
        kind = f"{{{_kind(values[0] if isinstance(values[0], dict) else {}, choices)}}}"
    limits = ", ".join(f"{word} {schema[key]}" for key, word in _LIMITS.items() if key in schema)
    return f"{kind} ({limits})" if limits else kind
