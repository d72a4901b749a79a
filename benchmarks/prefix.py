"""The share of a paper-shaped cycle's prompt tokens that a prefix cache could serve.

    python -m benchmarks.prefix [--turns 20] [--vllm PYTHON]

The real services take one task through a cycle with a scripted model. Each request is then put
through a real tokenizer and template, and a cache of 16-token blocks that forgets nothing. With
`--vllm`, a Python that has vLLM, a sample is also sent to a real server. Exits with 1 if the share
is under the target, or if that server counts otherwise.

The sizes of replies are assumptions. A cache that evicts, or several replicas, will serve less. The
judge's second episode is always new in its place, so a third of its tokens is its limit.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from benchmarks.deployment import Deployment, model_server
from benchmarks.paper_model import PaperModel, is_ranked, role_of, write_project
from benchmarks.prefix_vllm import VLLM_BLOCK, real_vllm
from massloop.adapters.models.template import load_tokenizer, render
from massloop.domain.conversation import Message, Tool, ToolCall

TARGET = 0.8
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_TOKENS = 16
AGENTS = 4
VERDICTS = 11 + 1 + 54
TURN = "<|im_start|>"


class PrefixCache:
    """As vLLM's: a block is known by its tokens and all before it, and only whole blocks count."""

    def __init__(self, size=BLOCK_TOKENS):
        self._size, self._blocks = size, set()

    def serve(self, tokens):
        """How many of a prompt's tokens it has. The last is always computed, for its logits."""
        found, name = 0, None
        for end in range(self._size, len(tokens) + 1, self._size):
            name = hash((name, tokens[end - self._size : end]))
            if name in self._blocks and end < len(tokens):
                found = end
            self._blocks.add(name)
        return found


def calls_of_a_cycle(turns):
    """Each request with its reply, in the order that they came."""
    calls, model = [], PaperModel(AGENTS, turns)

    def script(request):
        reply = model(request)
        calls.append((request, {"role": "assistant", **reply[0]}))
        return reply

    with tempfile.TemporaryDirectory() as name, model_server(script) as url:
        services = "controller executor evaluator optimizer selector authority"
        with Deployment(Path(name), [], services) as deployment:
            deployment.run(*write_project(Path(name), url, tasks=1), is_ranked)
    if sum(role_of(request) == "judge" for request, _ in calls) != VERDICTS:
        sys.exit("some episodes were not ranked, so the cycle is not the paper's; lower --turns")
    return calls


def encoder(tokenizer):
    """Gives a call's prompt, and what its reply adds to that."""

    @cache
    def turn(text):
        """No token spans a turn's start, so the history need not be tokenized again."""
        return tokenizer.encode(TURN + text, add_special_tokens=False, verbose=False)

    def encode(request, reply):
        functions = [tool["function"] for tool in request.get("tools", ())]
        tools = [Tool.model_validate(function, extra="ignore") for function in functions]
        messages = [*map(_message, [*request["messages"], reply])]
        *history, last = render(tokenizer, messages, tools, generation_prompt=False).split(TURN)[1:]
        before = [token for text in history for token in turn(text)]
        # The server never sees the newline that the template puts after the end of a reply.
        return (*before, *turn("assistant\n")), (*before, *turn(last)[:-2])

    return encode


def _message(fields):
    calls = [ToolCall(id=call["id"], **call["function"]) for call in fields.get("tool_calls", ())]
    texts = {key: fields.get(key) or "" for key in ("role", "content", "reasoning")}
    return Message(**texts, tool_calls=tuple(calls))


def report(calls, encode):
    """Returns the share with replies cached, as a server has them from writing them."""
    roles, whole, prompts_only = defaultdict(Counter), PrefixCache(), PrefixCache()
    for request, reply in calls:
        prompt, answered = encode(request, reply)
        roles[role_of(request)].update(
            calls=1,
            tokens=len(prompt),
            written=len(answered) - len(prompt),
            cached=whole.serve(prompt),
            floor=prompts_only.serve(prompt),
        )
        whole.serve(answered)
    roles["all"] = sum(roles.values(), Counter())
    print("| Role | Calls | Mean prompt | Mean reply | Of all prompt tokens ", end="")
    print(f"| Cached | If replies were not |\n{'| --- ' * 7}|")
    for role, own in roles.items():
        cells = [role, f"{own['calls']:,}"]
        cells += [f"{own[key] / own['calls']:,.0f}" for key in ("tokens", "written")]
        cells += [f"{own['tokens'] / roles['all']['tokens']:.1%}"]
        cells += [f"{own[key] / own['tokens']:.1%}" for key in ("cached", "floor")]
        print(f"| {' | '.join(cells)} |")
    print(f"\nTarget: {TARGET:.0%} cached", flush=True)
    return roles["all"]["cached"] / roles["all"]["tokens"]


def sample(calls):
    """All of the first team's episode, the first three proposals, and one episode's ring as A."""
    by_role = defaultdict(list)
    for call in calls:
        by_role[role_of(call[0])].append(call)
    first = by_role["optimizer"][1]
    team = [c for c in calls[: calls.index(first)] if role_of(c[0]) in ("orchestrator", "worker")]

    def side_a(call):
        return call[0]["messages"][1]["content"].partition("\n# Episode B")[0][:2_000]

    ring = [call for call in by_role["judge"] if side_a(call) == side_a(by_role["judge"][-1])]
    return [*team, *by_role["optimizer"][:3], *ring]


def agrees_with_vllm(server, calls, encode):
    roles, ours = defaultdict(Counter), PrefixCache(VLLM_BLOCK)
    for call in calls:
        (prompt, _), (tokens, hits) = encode(*call), server.count(call[0])
        cached = ours.serve(prompt)
        roles[role_of(call[0])].update(
            calls=1, tokens=len(prompt), theirs=tokens, cached=cached, hits=hits
        )
        roles[role_of(call[0])]["differing"] += (len(prompt), cached) != (tokens, hits)
    roles["all"] = sum(roles.values(), Counter())
    print(f"\nA sample on vLLM, with blocks of {VLLM_BLOCK} tokens and replies of one token:\n")
    print("| Role | Calls | Prompt tokens | vLLM's queries | Predicted | vLLM's hits ", end="")
    print(f"| Calls that differ |\n{'| --- ' * 7}|")
    for role, own in roles.items():
        keys = ("calls", "tokens", "theirs", "cached", "hits", "differing")
        print(f"| {role} | {' | '.join(f'{own[key]:,}' for key in keys)} |")
    replies = server.serves_a_reply()
    print(f"\nThe blocks of a reply serve the next prompt: {'yes' if replies else 'NO'}")
    return replies and not roles["all"]["differing"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=20, help="the median for a worker")
    parser.add_argument("--vllm", metavar="PYTHON")
    arguments = parser.parse_args()
    tokenizer = load_tokenizer(TOKENIZER)
    calls, encode = calls_of_a_cycle(arguments.turns), encoder(tokenizer)
    met = report(calls, encode) >= TARGET
    if arguments.vllm:
        with real_vllm(arguments.vllm, tokenizer) as server:
            met &= agrees_with_vllm(server, sample(calls), encode)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
