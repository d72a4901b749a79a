"""For each check, the harm that it is there to find, done to a copy of the real evidence."""

from dataclasses import replace
from types import SimpleNamespace

from benchmarks.faults import checks
from benchmarks.faults.evidence import Replayed, audit, replayed


def spoilt(evidence, replay, deployment, operator):
    """Yields a check, and the evidence and replay on which it must fail."""
    status = evidence.statuses[0]
    mandate, run, result = status.mandate, status.run, checks.results(replay)[0]
    accepted = replay.accepted[mandate]

    def with_status(**changes):
        return replace(evidence, statuses=[status.model_copy(update=changes)]), replay

    def with_event(event):
        extra = {event.mandate: [*replay.accepted[event.mandate], (b"", event)]}
        return evidence, Replayed(replay.accepted | extra, replay.digests)

    middle = accepted[len(accepted) // 2][0]
    holed = replace(evidence, log={mandate: [r for r in evidence.log[mandate] if r != middle]})
    seen = {mandate: evidence.seen[mandate]}
    told = [each for each in evidence.told if each[0] == mandate]
    holed = replace(holed, seen=seen, told=told, statuses=[status]), replayed(holed.log)
    yield checks.reader_lost_nothing, holed
    yield checks.followers_lost_nothing, holed
    yield checks.clients_were_told_the_truth, holed

    yield checks.one_result_each, with_event(result)
    twice = {"input_tokens": status.usage.input_tokens + checks.INPUT_TOKENS}
    yield checks.usage_is_the_sum, with_status(usage=status.usage.model_copy(update=twice))
    yield checks.usage_was_served, (replace(evidence, replies=evidence.replies // 2), replay)

    other = {run: evidence.made[run] | {"g1: windows.jsonl": "another"}}
    yield checks.same_as_undisturbed, (replace(evidence, made=other), replay)
    copies = [(mandate.encode(), middle)] * evidence.log[mandate].count(middle)
    forgers = [SimpleNamespace(forged=copies)]
    yield checks.no_forgery_counted, (replace(evidence, faults=forgers), replay)
    yield checks.nothing_skipped, with_status(set_aside={result.attempt.work: "it died"})
    failed = type(result)(mandate=mandate, work_failed={"failure": checks.FAILURE_FAULT})
    yield checks.nobody_blamed, with_event(failed)
    yield checks.no_traceback, (replace(evidence, outputs={"planted": "Traceback"}), replay)

    store, digest = deployment.home.artifacts(), status.generations[1].dataset_digest
    dataset = store.get(digest)
    store.delete(digest)
    audits = [audit(deployment, operator, run)]
    store.put(dataset)
    yield checks.audit_is_clean, (replace(evidence, audits=audits), replay)
