"""Runs in vLLM's Python. For each case on standard input, what vLLM makes of its replies."""

import json
import os
import runpy
import sys

import xgrammar
from openai_harmony import HarmonyEncodingName, load_harmony_encoding
from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.sampling_params import SamplingParams
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar


def read(case, plugin):
    tokenizer, tool = AutoTokenizer.from_pretrained(case["folder"]), case["tool"]
    if case["forms"]:
        os.environ["MASSLOOP_REPLY_FORMS"], tool = json.dumps(case["forms"]), "massloop"
        runpy.run_path(plugin)
    harmony = tool == "openai"
    kind = ParserManager.get_parser(
        tool, case["reasoning"], True, is_harmony=harmony, tool_strict_level="parameter"
    )
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
    for reply in case["replies"]:
        request, text = ChatCompletionRequest(**reply["request"]), reply["text"]
        options = case["options"] | (request.chat_template_kwargs or {})
        parser = kind(tokenizer, request.tools, chat_template_kwargs=options)
        request, allowed = parser.adjust_request(request), None
        if case["forms"] and (wanted := request.structured_outputs) and wanted.structural_tag:
            validate_xgrammar_grammar(SamplingParams(structured_outputs=wanted))
            grammar = compiler.compile_structural_tag(wanted.structural_tag)
            matcher = xgrammar.GrammarMatcher(grammar, terminate_without_stop_token=True)
            from_start = request.resolve_reasoning_ended(parser, []) is not False
            allowed = from_start and matcher.accept_string(text) and matcher.is_terminated()
        ids = tokenizer.encode(text)
        if harmony:
            encoding = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)
            ids = encoding.encode(text + reply["stop"], allowed_special="all")
        reasoning, content, calls = parser.parse(text, request, True, ids)
        yield {
            "allowed": allowed,
            "reasoning": (reasoning or "").strip(),
            "content": (content or "").strip(),
            "calls": [[call.name, json.loads(call.arguments)] for call in calls or ()],
        }


def main(plugin, results):
    def attempt(case):
        try:
            return list(read(case, plugin))
        except Exception as error:
            return repr(error)

    with open(results, "w") as file:  # noqa: PTH123
        json.dump({name: attempt(case) for name, case in json.load(sys.stdin).items()}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
