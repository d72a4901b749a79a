"""Runs, for people to read."""

from datetime import datetime

from rich import box
from rich.table import Table

from massloop.state.tally import Measurement
from massloop.views.documents import GenerationStatus, RunStatus
from massloop_cli.output import inert


def stage(generation: GenerationStatus) -> str:
    if generation.status == "searching" and generation.stages and not generation.tasks_searched:
        name, score = list(generation.stages.items())[-1]
        return f"searching: {name} {score:.2f}"
    if generation.status == "searching":
        return f"searching {generation.tasks_searched}/{generation.tasks}"
    if generation.status == "collecting":
        return f"collecting {generation.tasks_finished}/{generation.tasks}"
    if generation.status == "training" and generation.training:
        return f"training {generation.training.step}/{generation.training.steps}"
    return generation.status


def totals(status: RunStatus, seconds: float) -> str:
    usage, (minutes, rest) = status.usage, divmod(int(seconds), 60)
    return (
        f"{usage.episodes} episodes, {usage.verdicts} verdicts, {usage.proposals} proposals, "
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {minutes}m{rest:02}s"
    )


def generations_table(status: RunStatus) -> Table:
    splits = sorted({split for g in status.generations for split in g.measurements})
    headings = ["Generation", "Status", "Trained on", "Adapter"]
    table = Table(*headings, *(f"{split.title()} score" for split in splits), box=box.SIMPLE_HEAD)
    for generation in status.generations:
        chosen, adapter = generation.episodes_chosen, generation.adapter_digest or ""
        table.add_row(
            str(generation.number),
            stage(generation),
            str(chosen) if chosen else "",
            adapter.removeprefix("sha256:")[:8],
            *(_score(generation.measurements.get(split)) for split in splits),
        )
    return table


def _score(measurement: Measurement | None) -> str:
    if measurement is None:
        return ""
    if measurement.finished < measurement.tasks:
        return f"measuring {measurement.finished}/{measurement.tasks}"
    lines = [
        f"{round(score.mean * score.count)} of {score.count} right"
        if name == "correct"
        else f"{inert(name)} {score.mean:.3g} (n={score.count})"
        for name, score in measurement.scores.items()
    ]
    left_out = {"disqualified": measurement.disqualified, "not scored": measurement.errors}
    return "\n".join(lines + [f"{count} {why}" for why, count in left_out.items() if count])


def runs_table(runs: list[RunStatus]) -> Table:
    table = Table("Run", "Name", "Started", "Status", "Generation", box=box.SIMPLE_HEAD)
    for status in runs:
        started = datetime.fromtimestamp(status.started_ms / 1000).strftime("%Y-%m-%d %H:%M")
        progress = f"{status.generations[-1].number} of {status.settings.generations or 'no limit'}"
        episode = len(status.generations) == 1
        table.add_row(
            status.run, inert(status.name), started, status.status, "" if episode else progress
        )
    return table
