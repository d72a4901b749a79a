"""The console's addresses."""

from urllib.parse import quote, urlencode

from massloop_console.index.store import Fact


def link(run: str, *parts: object, **query: object) -> str:
    path = "/".join([quote(run, safe=""), *(quote(str(part), safe="/@:") for part in parts)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"/runs/{path}{'?' * bool(given)}{urlencode(given, safe='/@:')}"


def subject_of(run: str, fact: Fact) -> str:
    """The page of what an event is about, if there is one."""
    event, work, task_id = fact.event, fact.work, fact.task_id
    if fact.change:
        return link(run, "approvals", fact.change)
    if event.work_assigned.work.HasField("episode") or (work and event.emitter == "executor"):
        return link(run, "episodes", work)
    match fact.type:
        case "episode_inspected":
            return link(run, "episodes", fact.about)
        case "verdict_reached":
            return link(run, "verdicts", work)
        case "incumbent_chosen" | "search_closed" | "workflow_proposed":
            return link(run, "search", event.generation, task_id)
        case "episodes_ranked" | "pairs_chosen":
            return link(run, "ranking", event.generation, task_id)
        case "dataset_built" | "training_progressed" | "adapter_trained" | "divergence_detected":
            return link(run, "generations", event.generation)
    return ""
