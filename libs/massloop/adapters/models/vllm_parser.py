# mypy: ignore-errors
"""A tool parser that vLLM loads as a plugin, in its own environment. Nothing imports this file.

vLLM's Hermes grammar allows any amount of whitespace, and a form without line breaks that no
template writes. Sampled tokens are trained on, so this one allows only what the template renders.
"""

import json

from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser
from xgrammar import Grammar
from xgrammar.structural_tag import GrammarFormat

# In a string with a maxLength, xgrammar allows raw tabs, which are not JSON, and no escapes, so no
# quotes and no second line.
_BOUNDED_CHARACTER = r"(([^\"\\\r\n]))"
_JSON_CHARACTER = r'(([^\0-\x1f\"\\]) | ("\\" [\"\\bfnrt]))'


@ToolParserManager.register_module("massloop")
class ExactHermesParser(Hermes2ProToolParser):
    def get_structural_tag(self, request, **options):
        tag = super().get_structural_tag(request, **options)
        if tag is None or request.tool_choice != "required":
            return tag
        tag.format.tags = [call for call in tag.format.tags if "\n" in call.begin]
        tag.format.separator = "\n"
        for call in tag.format.tags:
            try:
                grammar = Grammar.from_json_schema(
                    json.dumps(call.content.json_schema),
                    any_whitespace=False,
                    separators=(", ", ": "),
                )
            except RuntimeError:
                continue  # vLLM then refuses the schema itself, with a 400 that says why.
            rules = str(grammar).replace(_BOUNDED_CHARACTER, _JSON_CHARACTER)
            call.content = GrammarFormat(grammar=rules)
        return tag
