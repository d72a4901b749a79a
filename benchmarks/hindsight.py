"""A finished run on the suite, read with the answers that its loop never had."""

from collections import defaultdict
from typing import Any

from massloop import Client
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree

Tally = dict[str, list[float]]
"""By name: a 1, a 0 or a half for each episode or verdict."""


def hindsight(
    client: Client, run: str, artifacts: ArtifactStore, answers: dict[str, str]
) -> dict[int, Tally]:
    """For each generation:

    form             its test episodes that met the contract
    right_in_form    of those, the right ones
    fit              its cycle's training episodes that met the contract
    right_in_fit     of those, the right ones
    right_in_chosen  of the episodes that it was trained on, the right ones
    judge            verdicts between a right and a wrong fit episode that went to the right one
    """
    tallies: dict[int, Tally] = defaultdict(lambda: defaultdict(list))
    right: dict[str, bool] = {}
    fit: set[str] = set()
    pairs: dict[str, dict[str, str]] = {}
    for event in client.events(run):
        tally, work = tallies[event.generation], str((event.attempt or {}).get("work", ""))
        payload: Any = event.payload
        if event.type == "work_assigned" and "verdict" in payload["work"]:
            pairs[payload["work"]["id"]] = payload["work"]["verdict"].get("pair", {})
        elif event.type == "episode_finished":
            _, task, label = work.split("/")
            right[work] = _written(artifacts, payload["workspace"]) == answers[task].lower()
            stage = "form" if label == "test" else "fit"
            met = payload["checks_passed"] == payload["checks_total"]
            tally[stage].append(met)
            if met:
                fit.add(work)
                tally[f"right_in_{stage}"].append(right[work])
        elif event.type == "episodes_ranked":
            tally["right_in_chosen"] += [right[episode] for episode in payload["train"]]
        elif event.type == "verdict_reached":
            a, b = pairs[work].get("a", ""), pairs[work].get("b", "")
            if {a, b} <= fit and right[a] != right[b]:
                for_a = (1 + (payload["preference"] > 0.5) - (payload["preference"] < 0.5)) / 2
                tally["judge"].append(for_a if right[a] else 1 - for_a)
    return tallies


def _written(artifacts: ArtifactStore, workspace: str) -> str:
    entry = artifacts.get_document(workspace, Tree).files().get("answer.txt")
    return artifacts.get(entry.content).decode().strip().lower() if entry and entry.content else ""
