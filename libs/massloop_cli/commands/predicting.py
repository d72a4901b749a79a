"""The commands that call what a run made."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from massloop.errors import InputError, MassloopError
from massloop_cli.options import BestGeneration, Json, Sets, client
from massloop_cli.output import err, note, print_json, say

if TYPE_CHECKING:
    from massloop.inference.batch import AnsweredFile
    from massloop.inference.predictor import Predictor

_LINE_SECONDS = 15
_ROWS_NAMED = 20
_GO_ON = "The same command asks only for the rows that have no answer."


def predict(
    run: Annotated[str, typer.Argument(help="A run, or a folder that export wrote.")],
    text: Annotated[str | None, typer.Argument(help="One input; - reads standard input.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="In place of TEXT: a column of tasks.input."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows, in a format that tasks.from reads.")
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For them: a new .csv, .tsv or .jsonl.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a spreadsheet.")] = None,
    generation: BestGeneration = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Answer a text or a file of rows with a run's best workflow. Nothing is recorded.

    Exits with 1 if an answer is missing, cut off or not of the form that was asked for.
    """
    if [text is not None, bool(column), bool(file)].count(True) != 1:
        raise InputError("give one of TEXT, --column and --file")
    if bool(file) != bool(to) or (sheet and not file):
        raise InputError("--file needs --to, and --to and --sheet need --file")
    with opened(run, generation, sets or ()) as predictor:
        if file and to:
            passed = _predict_file(predictor, file, to, sheet, as_json)
        else:
            given = sys.stdin.read() if text == "-" else text
            prediction = predictor.predict(_columns(column) if column else given)
            if as_json:
                print_json(prediction)
            elif prediction.answer is not None:
                say(prediction.answer)
            if not (passed := not prediction.problem):
                note(f"massloop: {prediction.problem}")
    raise typer.Exit(0 if passed else 1)


@contextmanager
def opened(run: str, generation: int | None, sets: Sequence[str]) -> Iterator["Predictor"]:
    with _predictor(run, generation, sets) as predictor:
        if not predictor.recipe.promoted:
            note("This is the best workflow so far, of a generation that has not been promoted.")
        elif not predictor.recipe.generation and generation is None:
            note("This is what the run began with, since no later generation is in service.")
        yield predictor


def _predictor(
    run: str, generation: int | None, sets: Sequence[str]
) -> AbstractContextManager["Predictor"]:
    from massloop import load
    from massloop.inference.exported import RECIPE_FILE

    # No run's name has a dot or a slash, so a mistyped folder is not taken for one.
    folder = Path(run, RECIPE_FILE).exists() or (Path(run).is_dir() and run != "last")
    if not (folder or {".", "/"} & set(run)):
        return client().predictor(run, sets, generation=generation)
    if generation is not None:
        raise InputError("an export holds one generation; leave out --generation")
    return load(run, sets)


def _columns(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise InputError("write --column NAME=VALUE, as in --column subject=Hello")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def _predict_file(
    predictor: "Predictor", file: Path, to: Path, sheet: str | None, as_json: bool
) -> bool:
    from massloop.inference.batch import answer_file

    try:
        with _progress_bar() as watch:
            done = answer_file(predictor, file, to, sheet, watch)
    except KeyboardInterrupt:
        note(f"Stopped. The answers so far are kept. {_GO_ON}")
        raise
    if as_json:
        print_json(done)
    else:
        tokens = done.input_tokens + done.output_tokens
        say(f"Wrote {to}: {done.answered:,} of {done.rows:,} rows answered, for {tokens:,} tokens.")
    _note_failures(done)
    return done.answered == done.rows


def _note_failures(done: "AnsweredFile") -> None:
    for failed in done.failed[:_ROWS_NAMED]:
        note(f"Row {failed.row} ({failed.place}): {failed.error}")
    if len(done.failed) > _ROWS_NAMED:
        note(f"{len(done.failed) - _ROWS_NAMED:,} more rows failed; see the file's last column.")
    if done.stopped:
        raise MassloopError(f"stopped, since every call fails: {done.stopped}\n{_GO_ON}")
    if done.failed:
        note(_GO_ON)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line now and then elsewhere."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=err, transient=True, redirect_stdout=False)
    task, line_at = bar.add_task("", total=None), time.monotonic()

    def watch(done: int, total: int) -> None:
        nonlocal line_at
        bar.update(task, completed=done, total=total)
        if not err.is_terminal and time.monotonic() - line_at > _LINE_SECONDS:
            line_at = time.monotonic()
            note(f"{done:,} of {total:,} rows")

    try:
        if err.is_terminal:
            bar.start()
        yield watch
    finally:
        bar.live.stop()
