"""A cycle in which a whole stage gave nothing usable stops the run, and promotes nothing."""

from massloop.state.generation import Generation
from massloop.state.result_counts import ResultCount, Stage
from massloop.state.run import Run
from massloop.v1.events_pb2 import STOP_REASON_NOTHING_USABLE, RunStopped

_FEW = 2
"""So few unusable results can be chance, for a model that has done that work before."""
_ADVICE: dict[Stage, str] = {
    "proposals": "Check the optimizer's model, and search.max_tokens",
    "judge_tests": "They were the judge's test. Check its model, and judge.max_tokens",
    "verdicts": "Check the judge's model, and judge.max_tokens",
    "episodes": "Check the model, the first workflow and the limits under episode",
}


def nothing_usable(run: Run, generation: Generation) -> RunStopped | None:
    """For a cycle whose training tasks are done."""
    if generation.dataset or generation.measuring:
        return None  # It has passed this point.
    # A search that had candidates with no model's help has a result, even if none of them won.
    searched = generation.improvements or "compiled_proposals" in generation.counts
    if not searched and (stop := stage_failed(run, generation, "proposals")):
        return stop
    if stop := stage_failed(run, generation, "verdicts"):
        return stop
    if run.settings.training.enabled:
        return None  # It stops for want of data, if it must.
    searches = [task.search for task in generation.held.values() if task.search]
    if searches and not (generation.cut_short or any(search.workflow for search in searches)):
        return RunStopped(
            reason=STOP_REASON_NOTHING_USABLE,
            detail=f"generation {generation.number} has no workflow: each draft was invalid, "
            "outside the mandate or rejected. Give the tasks a first workflow",
            example=generation.counts.get("proposals", ResultCount()).example,
        )
    return stage_failed(run, generation, "episodes")


def stage_failed(run: Run, generation: Generation, stage: Stage) -> RunStopped | None:
    count = generation.counts.get(stage, ResultCount())
    if not count.none_usable:
        return None
    alike = (stage, "judge_tests") if stage == "verdicts" else (stage,)
    earlier = (one.counts[name] for one in run.generations for name in alike if name in one.counts)
    what = "verdicts" if stage == "judge_tests" else stage
    if count.total <= _FEW and not all(one.none_usable for one in earlier):
        return None
    return RunStopped(
        reason=STOP_REASON_NOTHING_USABLE,
        detail=f"{count.total} of generation {generation.number}'s {count.total} {what} could not "
        f"be used, such as {count.example}: {count.cause}. {_ADVICE[stage]}",
        example=count.example,
    )
