"""The console's addresses. They are public: people keep them in mail and tickets."""

from urllib.parse import quote, urlencode

from massloop_console.index.store import Fact
from massloop_console.index.tags import change_of, task_of, work_of


def link(run: str, *parts: object, **query: object) -> str:
    path = "/".join([quote(run, safe=""), *(quote(str(part), safe="/@:") for part in parts)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"/runs/{path}{'?' * bool(given)}{urlencode(given, safe='/@:')}"


def subject_of(run: str, fact: Fact) -> str:
    """The page of what an event is about, if there is one."""
    event, work, task_id = fact.event, work_of(fact.event), task_of(fact.event)
    if change := change_of(event):
        return link(run, "approvals", change)
    if event.work_assigned.work.HasField("episode") or (work and event.emitter == "executor"):
        return link(run, "episodes", work)
    match fact.type:
        case "episode_inspected":
            return link(run, "episodes", work.removesuffix("-inspection"))
        case "verdict_reached":
            return link(run, "verdicts", work)
        case "incumbent_chosen" | "search_closed" | "workflow_proposed":
            return link(run, "search", event.generation, task_id)
        case "episodes_ranked" | "pairs_chosen":
            return link(run, "ranking", event.generation, task_id)
        case "dataset_built" | "training_progressed" | "adapter_trained" | "divergence_detected":
            return link(run, "generations", event.generation)
    return ""
