"""Answering every row of a file, several at once."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from itertools import islice
from pathlib import Path

from massloop.domain.documents import digest_of
from massloop.errors import InputError, MassloopError, OutageError
from massloop.inference.answer_file import AnswerFile, Result
from massloop.inference.predictor import Prediction, Predictor
from massloop.inference.recipe import Recipe
from massloop.project.lists.examples import input_columns, input_of, require_input_columns
from massloop.project.lists.files import read_rows
from massloop.project.lists.rows import Row
from massloop.views.documents import View

MAX_FAULTS_IN_A_ROW = 32
"""After so many errors with no reply between them, the fault is not in the rows."""
_UNANSWERED = Result(None, "not answered yet")


class FailedRow(View):
    row: int
    """Counted from 1, without the header or empty rows."""
    place: str
    error: str


class AnsweredFile(View):
    file: str
    rows: int
    answered: int
    failed: list[FailedRow]
    stopped: str
    """Why the other rows were not tried, if there are any."""
    input_tokens: int
    output_tokens: int


def answer_file(
    predictor: Predictor,
    source: Path,
    target: Path,
    sheet: str | None = None,
    watch: Callable[[int, int], None] = lambda done, total: None,
) -> AnsweredFile:
    """Whatever stops it, `target` has the answers so far, and a second call asks for the rest."""
    rows = _rows_of(source, predictor.recipe, sheet)
    with closing(AnswerFile(target, _identity(predictor.recipe))) as file:
        batch = _Batch(predictor, rows, file, watch)
        try:
            stopped = batch.run()
        finally:
            file.write(rows, batch.results)
    return AnsweredFile(
        file=str(target),
        rows=len(rows),
        answered=sum(not result.error for result in batch.results),
        failed=[
            FailedRow(row=number, place=row.place, error=result.error)
            for number, (row, result) in enumerate(zip(rows, batch.results, strict=True), 1)
            if result.error and result is not _UNANSWERED
        ],
        stopped=stopped,
        input_tokens=batch.input_tokens,
        output_tokens=batch.output_tokens,
    )


def _rows_of(source: Path, recipe: Recipe, sheet: str | None) -> list[Row]:
    """All of them first, so that a broken file costs nothing."""
    template = recipe.text.template
    rows = list(read_rows(source, input_columns(template), sheet))
    if not rows:
        raise InputError(f"{source} has no rows")
    columns = dict.fromkeys(name for shape in {row.columns for row in rows} for name in shape)
    require_input_columns(tuple(columns), template, rows[0].header_place)
    return rows


def _identity(recipe: Recipe) -> str:
    """Of what an answer depends on. Another address, or a higher limit, keeps the answers."""
    model = recipe.settings.model.model_dump_json(
        exclude={"url", "api_key_env", "send_api_key", "prices"}
    )
    return digest_of((recipe.model_dump_json(exclude={"settings"}) + model).encode())


class _Batch:
    def __init__(
        self,
        predictor: Predictor,
        rows: list[Row],
        file: AnswerFile,
        watch: Callable[[int, int], None],
    ) -> None:
        self._predictor, self._file, self._watch = predictor, file, watch
        self.results = [_UNANSWERED] * len(rows)
        self.input_tokens = self.output_tokens = 0
        self._faults: list[MassloopError] = []
        self._due: dict[str, list[int]] = {}
        """Rows with the same input are asked about once."""
        recipe = predictor.recipe
        for index, row in enumerate(rows):
            try:
                text = input_of(row, recipe.text.template, recipe.task.instruction)
            except InputError as error:
                self.results[index] = Result(None, str(error))
                continue
            if (answer := file.earlier(text)) is not None:
                self.results[index] = Result(answer, "")
            else:
                self._due.setdefault(text, []).append(index)
        self._done = len(rows) - sum(map(len, self._due.values()))

    def run(self) -> str:
        """Gives why it stopped short, or an empty string."""
        slots, texts = self._predictor.recipe.settings.executors.slots, iter(self._due)
        asked: dict[Future[Prediction], str] = {}
        try:
            while True:
                self._watch(self._done, len(self.results))
                for text in () if self._hopeless() else islice(texts, slots - len(asked)):
                    asked[self._submit(text)] = text
                if not asked:
                    return str(self._faults[-1]) if self._done < len(self.results) else ""
                for future in wait(asked, return_when=FIRST_COMPLETED).done:
                    self._take(asked[future], future)
                    del asked[future]
        finally:
            for future, text in asked.items():
                if not future.cancel() and not future.cancelled() and not future.exception():
                    self._take(text, future)

    def _hopeless(self) -> bool:
        # Each outage has been waited out for a while already, so a few are enough.
        outages = sum(isinstance(fault, OutageError) for fault in self._faults)
        return len(self._faults) >= MAX_FAULTS_IN_A_ROW or outages >= MAX_FAULTS_IN_A_ROW // 4

    def _submit(self, text: str) -> Future[Prediction]:
        try:
            return self._predictor.submit(text)
        except InputError as error:
            refused = Future[Prediction]()
            refused.set_exception(error)
            return refused

    def _take(self, text: str, future: Future[Prediction]) -> None:
        try:
            prediction = future.result()
        except MassloopError as error:
            result = Result(None, str(error))
            self._faults += [] if isinstance(error, InputError) else [error]
        else:
            result = Result(prediction.answer, prediction.problem)
            if prediction.answer is not None and not prediction.problem:
                self._file.keep(text, prediction.answer)
            self._faults.clear()
            self.input_tokens += prediction.input_tokens
            self.output_tokens += prediction.output_tokens
        for index in self._due[text]:
            self.results[index] = result
        self._done += len(self._due[text])
