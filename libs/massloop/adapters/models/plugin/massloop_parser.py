# mypy: ignore-errors
"""A tool parser that vLLM loads as a plugin, in its own environment.

It is one of vLLM's parsers with another grammar. vLLM's own forbid the blank line after the
reasoning, and allow whitespace in a call that no template writes. This one allows what the model's
template writes, which `reply_form` has read from it and MASSLOOP_REPLY_FORMS holds.
"""

import json
import os

from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers import ToolParserManager
from xgrammar import Grammar, StructuralTag
from xgrammar.structural_tag import (
    AnyTextFormat,
    ConstStringFormat,
    GrammarFormat,
    OptionalFormat,
    OrFormat,
    RegexFormat,
    SequenceFormat,
    StarFormat,
    TagFormat,
)

FORMS = json.loads(os.environ["MASSLOOP_REPLY_FORMS"])

# In a string with a maxLength, xgrammar allows raw tabs, which are not JSON, and no escapes, so no
# quotes and no second line.
_BOUNDED_CHARACTER = r"(([^\"\\\r\n]))"
_JSON_CHARACTER = r'(([^\0-\x1f\"\\]) | ("\\" [\"\\bfnrt]))'


class ExactParser(ToolParserManager.get_tool_parser(FORMS["parser"])):
    def adjust_request(self, request):
        request = super().adjust_request(request)
        if not getattr(request, "add_generation_prompt", False):
            return request  # It is no chat, or it goes on with a message that has begun.
        options = request.build_chat_params(None, "auto").chat_template_kwargs
        form = FORMS["on" if options.get("enable_thinking", FORMS["thinks"]) else "off"]
        try:
            body = _calls(form, request) or _answer(form, request)
        except RuntimeError:
            return request  # vLLM then refuses the schema itself, with a 400 that says why.
        if body:
            tag = StructuralTag(format=_sequence(_reasoning(form), *body))
            request.structured_outputs = StructuredOutputsParams(
                structural_tag=json.dumps(tag.model_dump())
            )
            request.response_format = None
            # Or vLLM would start the grammar only after the reasoning.
            request._grammar_from_parser = form["opening"] is not None
        return request


ToolParserManager.register_module("massloop", module=ExactParser)


def _reasoning(form):
    if form["opening"] is None:
        return ""
    # The parsers take a call's tag for the end of the reasoning.
    text = AnyTextFormat(excludes=["<tool_call>"])
    return TagFormat(begin=form["opening"], content=text, end="</think>")


def _calls(form, request):
    if not request.tools or request.tool_choice in (None, "none", "auto"):
        return None
    named = None if request.tool_choice == "required" else request.tool_choice.function.name
    functions = [tool.function for tool in request.tools if named in (None, tool.function.name)]
    call = OrFormat(elements=[_call(form, function) for function in functions])
    if named or request.parallel_tool_calls is False or form["between_calls"] is None:
        return form["before_calls"], call
    return form["before_calls"], call, StarFormat(content=_sequence(form["between_calls"], call))


def _answer(form, request):
    wanted = request.extract_structured_outputs()
    if form["opening"] is None or wanted is None:
        return None
    if wanted.choice:
        return form["before_text"], _one_of(wanted.choice)
    schema = {"type": "object"} if wanted.json_object else wanted.json
    return None if schema is None else (form["before_text"], _json(schema))


def _call(form, function):
    before, between, after = form["call"]
    schema = function.parameters or {"type": "object", "properties": {}}
    arguments = _tagged(form, schema) if form["argument"] else [_json(schema)]
    return _sequence(before + function.name + between, *arguments, after)


def _tagged(form, schema):
    before, between, after = form["argument"]

    def argument(start, value):
        return TagFormat(begin=start, content=value, end=after)

    properties, required = schema.get("properties"), schema.get("required", ())
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    for key, field in (properties or {}).items():
        value = _value(form, field if isinstance(field, dict) else {}, definitions)
        one = argument(before + key + between, value)
        yield one if key in required else OptionalFormat(content=one)
    if schema.get("additionalProperties", properties is None) is not False:
        name = RegexFormat(pattern="[A-Za-z_][A-Za-z0-9_.-]*")
        yield StarFormat(content=_sequence(before, name, argument(between, _value(form, {}, {}))))


def _value(form, field, definitions):
    """Text stands as it is, and all else as JSON, but for a template's way with booleans."""
    if listed := field.get("enum") or ([field["const"]] if "const" in field else None):
        return _one_of(_written(form, each) for each in listed)
    kind = field.get("type")
    if kind == "boolean":
        return _one_of(form["booleans"])
    if kind in ("integer", "number", "array", "object"):
        return _json(field | definitions)
    if kind == "string" and "pattern" in field:
        return RegexFormat(pattern=field["pattern"])
    return AnyTextFormat(excludes=[form["argument"][2].strip()], max_chars=field.get("maxLength"))


def _written(form, value):
    if isinstance(value, bool):
        return form["booleans"][value]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _json(schema):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    grammar = Grammar.from_json_schema(text, any_whitespace=False, separators=(", ", ": "))
    return GrammarFormat(grammar=str(grammar).replace(_BOUNDED_CHARACTER, _JSON_CHARACTER))


def _one_of(texts):
    return OrFormat(elements=[ConstStringFormat(value=text) for text in texts])


def _sequence(*parts):
    formats = (ConstStringFormat(value=p) if isinstance(p, str) else p for p in parts if p != "")
    return SequenceFormat(elements=list(formats))
