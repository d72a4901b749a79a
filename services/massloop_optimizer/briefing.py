"""All that one proposal is made from, and the edits that it is offered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from massloop.adapters.job import Job
from massloop.domain.documents import derive_seed
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop_optimizer import priorities
from massloop_optimizer.edit_options import edit_options, only_new
from massloop_optimizer.edit_presets import Presets, presets_for
from massloop_optimizer.forms import EditOptions, Limits
from massloop_optimizer.history import Trial, read_history, unless_erased
from massloop_optimizer.repeats import tried


@dataclass(frozen=True)
class Briefing:
    task: Task
    incumbent: Workflow | None
    last: Workflow | None
    trials: Sequence[Trial]
    lessons: Sequence[Trial]
    tried: Mapping[str, str]
    limits: Limits
    presets: Presets
    options: EditOptions = field(default_factory=dict)
    """The edits that it may write. With none, it writes a whole workflow."""
    focus: str = ""
    """What a whole workflow is to change most, so that those of one round differ."""
    repeat: str = ""
    """Why its last answer was not taken."""


def briefings(job: Job, limits: Limits) -> Callable[[int, str], Briefing]:
    """Gives the briefing for each answer, from its number and the last one's problem."""
    work, store, search = job.work.proposal, job.artifacts, job.settings.search
    incumbent = store.get_document(work.incumbent, Workflow) if work.incumbent else None
    last = unless_erased(store, work.last, Workflow)
    trials, lessons = read_history(store, work.history), read_history(store, work.lessons)
    earlier = tried(incumbent, last, trials)
    plain = Briefing(job.task, incumbent, last, trials, lessons, earlier, limits, Presets())
    if incumbent is None:
        return lambda _, repeat: replace(plain, repeat=repeat)

    presets = presets_for(job, incumbent, trials, lessons)
    options = edit_options(incumbent, limits, presets)
    if limits.max_edits == 1:
        options = only_new(options, incumbent, presets, earlier)
    own = [trial for trial in trials if trial.workflow == incumbent and trial.episode]
    # Not the work's seed, which differs between the proposals of a round.
    kinds = priorities.ranked(options, trials, own, derive_seed(job.settings.seed, job.task.id))
    place = priorities.place_in_round(work.iteration, trials)
    is_first = work.iteration <= max((trial.iteration for trial in trials), default=0) + 1

    def brief(attempt: int, repeat: str) -> Briefing:
        briefing = replace(plain, presets=presets, repeat=repeat)
        if search.proposals == "whole":
            return replace(briefing, focus=kinds[place % len(kinds)] if search.width > 1 else "")
        if limits.roomy and is_first and priorities.has_stalled(trials, search.width):
            return briefing
        if limits.roomy and search.width == 1:
            return replace(briefing, options=options)
        # Given every edit, a small model makes the same one each time.
        choices = [*kinds, priorities.WHOLE] if limits.roomy else kinds
        kind = choices[(place + attempt * search.width) % len(choices)]
        names = priorities.KINDS.get(kind, ())
        chosen = {name: fields for name, fields in options.items() if name in names}
        if not limits.roomy and presets.failed_checks and "tighten_contract" in chosen:
            chosen = {"tighten_contract": chosen["tighten_contract"]}
        return replace(briefing, options=chosen)

    return brief
