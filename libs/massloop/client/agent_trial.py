"""For `check`: an outside agent's first two calls, on a training task."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.domain.conversation import Trajectory
from massloop.domain.documents import clip
from massloop.domain.records import Episode
from massloop.project.sources import Project, TaskSource
from massloop.v1.events_pb2 import Event
from massloop.views.documents import RunStatus

_TURNS = 2
_SECONDS = 300
_PROBLEMS = {
    "crashed": "crashed",
    "no_answer": "printed no answer",
    "no_calls": "ended without calling the model at OPENAI_BASE_URL",
    "timeout": "ran out of time",
    "context_full": "sent a prompt that does not fit the model's context",
}


@dataclass(frozen=True)
class Findings:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def one_short_episode(project: Project) -> Project:
    """With nothing sealed, since those checks have a trial of their own."""
    settings, task = project.settings, _first(project)
    seconds = min(task.timeout_seconds or settings.episode.timeout_seconds, _SECONDS)
    task = replace(task, timeout_seconds=seconds, answer=None, scored=False, tries_score=False)
    task = replace(task, tests=None, test_scripts={}, guards=None, known_bad=None)
    short = {
        "episode": settings.episode.model_copy(update={"max_turns": _TURNS}),
        "limits": settings.limits.model_copy(update={"outage_seconds": 30}),
        "score": None,
    }
    return Project(settings.model_copy(update=short), (task,))


def _first(project: Project) -> TaskSource:
    shown = project.listing and project.listing.first
    return min((t for t in project.tasks if t.split == "train"), key=lambda task: task.id != shown)


def findings(
    project: Project, status: RunStatus, events: Iterable[Event], store: ArtifactStore
) -> Findings:
    task, agent = project.tasks[0], project.settings.agent
    ends = [event.episode_finished for event in events if event.HasField("episode_finished")]
    if any(warning.code == "image_errors" for warning in status.warnings):
        return Findings(notes=[f"the agent was not started, as the image of task {task.id} failed"])
    if not (ends and agent):
        return Findings([status.detail or "the agent's episode did not end"])
    episode = store.get_document(ends[0].episode, Episode)
    parts = store.get_document(episode.trajectory, Trajectory).conversations
    turns = [turn for part in parts for turn in part.turns]
    called, found = any(turn.sample for turn in turns), Findings()
    if (wrong := _PROBLEMS.get(episode.outcome)) and not (called and episode.outcome == "timeout"):
        said = episode.stderr and f". Its standard error:\n{clip(episode.stderr, 1_500)}"
        found.problems.append(f"on task {task.id}, the agent {wrong}{said}")
    elif called:
        found.notes.append(
            f"the agent was started on task {task.id}, and allowed {_TURNS} calls: they read "
            f"{episode.input_tokens:,} tokens and wrote {episode.output_tokens:,}"
        )
    prompt = agent.prompt_of(task.workflow, task.id)
    if called and not any(prompt in turn.message.content for turn in turns):
        found.notes.append(
            "no call held the text of MASSLOOP_PROMPT; unless the agent sends it to the model, "
            "search can improve nothing"
        )
    return found
