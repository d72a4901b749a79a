"""What governance costs a run: python -m benchmarks.gates [HOME]

It reads the home's last run, which must have had standing grants for every change.
"""

import sys
from collections import Counter
from datetime import datetime

from massloop import Client


def spans_in_gates(client: Client) -> tuple[list[tuple[float, float]], int]:
    """When each change was held up, and the model tokens that the authority used.

    A workflow is held from its proposal to its class, or to its standing grant if it needs one. An
    adapter is held from its change request to its promotion.
    """
    spans: dict[str, tuple[float, float]] = {}
    origins, tokens = {}, 0
    for event in client.events():
        now, payload = datetime.fromisoformat(event.time).timestamp(), event.payload
        work = str(event.attempt["work"]).removesuffix("-review") if event.attempt else ""
        if event.emitter == "authority" and event.attempt:
            tokens += int(str(event.attempt["input_tokens"])) + int(
                str(event.attempt["output_tokens"])
            )
        if event.type == "change_requested":
            work = origins[payload["change"]] = str(payload["origin"])
        if event.type in ("workflow_proposed", "change_requested"):
            spans.setdefault(work, (now, now))
        elif event.type in ("change_classified", "standing_grant_used", "generation_promoted"):
            work = origins.get(payload.get("change"), work)
            if work in spans:
                spans[work] = (spans[work][0], now)
    return sorted(spans.values()), tokens


def covered(spans: list[tuple[float, float]]) -> float:
    total = reached = 0.0
    for start, end in spans:
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def decisions(client: Client) -> dict[str, Counter[int]]:
    """What a person would have been asked in each generation, with no standing grant."""
    asked = {
        (c.origin, c.generation) for c in client.changes() if c.change_class == "scope_affecting"
    }
    winners = {
        trial["proposal_id"]
        for event in client.events()
        if event.type == "incumbent_chosen" and event.payload["result"] in ("won", "first")
        for trial in event.payload["trials"]
        if trial["workflow"] == event.payload["workflow"]
    }
    late = [number for origin, number in asked if origin in winners or origin.endswith("/training")]
    return {
        "before_trial": Counter(number for _, number in asked),
        "before_adoption": Counter(late),
    }


def report(client: Client) -> None:
    status, (spans, tokens) = client.status(), spans_in_gates(client)
    seconds = covered(spans)
    print(
        f"{len(spans)} changes; at least one was in a gate for {seconds:.2f} s of "
        f"{status.seconds:.0f} s ({seconds / status.seconds:.2%}); {tokens} model tokens"
    )
    for gate, counts in decisions(client).items():
        print(
            f"{gate}: {[counts[g.number] for g in status.generations[1:]]} decisions by generation"
        )


if __name__ == "__main__":
    report(Client(*sys.argv[1:]))
