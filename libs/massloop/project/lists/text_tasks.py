"""The text tasks that a mapping makes of a list."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from massloop.domain.documents import encodable
from massloop.domain.scorers.forms import label, marked_result
from massloop.domain.scorers.number import result_number
from massloop.domain.task import Split, TextInput
from massloop.errors import InputError
from massloop.project.lists.classes import Spellings, are_classes
from massloop.project.lists.examples import DEFAULT_INSTRUCTION, Example, ExampleReader
from massloop.project.lists.files import open_source
from massloop.project.lists.ids import task_ids
from massloop.project.lists.mapping import MAX_CHOICES, TaskMapping, marking_problem
from massloop.project.lists.rows import listed
from massloop.project.lists.sampling import POOL, Sampler, draw, in_file_order
from massloop.project.sources import ListReport, ScoreSource, TaskSource, checked_text
from massloop.project.text import nearest, quoted

LONG_ANSWER_WORDS = 12

Splits = dict[Split, list[Example]]


def read_text_tasks(
    mapping: TaskMapping, folder: Path, seed: int, place: str, score: ScoreSource | None = None
) -> tuple[list[TaskSource], ListReport]:
    """Paths are relative to `folder`, and `place` is the mapping's, for messages."""
    reader = ExampleReader(mapping, place, keeps_rows=bool(score and score.wants_row))
    sampler, spellings = Sampler(seed), Spellings()
    for given, name in mapping.sources.items():
        usable = False
        for split, rows in open_source(
            name, given, folder, reader.needed, mapping.sheet, mapping.subset
        ):
            for example in reader.read(rows, split):
                usable = True
                sampler.add(example)
                if example.split != "test":
                    spellings.add(example)
        if not usable:
            _refuse_absent_choices(mapping, set(), reader, place)
            raise InputError("; ".join([f"{place}: {name} has no row to use", *reader.left_out()]))
    pools = sampler.pools()
    if not pools["train"]:
        raise InputError(
            f"{place}: no row is left to train on, since each is in holdout or test, or has the "
            "input of a row that is; give train rows of its own"
        )
    known = spellings.commonest()
    _refuse_absent_choices(mapping, {*known, *(e.label for e in pools["test"])}, reader, place)
    classes = not mapping.choice_marker and (
        bool(mapping.choices)
        or mapping.match == "choice"
        or are_classes([e.label for e in (*pools["train"], *pools["holdout"]) if e.answer])
    )
    splits = draw(pools, mapping.sample, classes)
    choices = _choices(mapping, pools, splits, known, place) if classes else ()
    tasks = _tasks(mapping, splits, choices, place)
    notes = [*reader.left_out(), *_notes(mapping, tasks, matched=not score)]
    if sampler.repeats:
        count = f"{'at least ' * (reader.rows > POOL)}{sampler.repeats:,}"
        notes.append(f"left out for the same input as another row: {count} of the rows")
    first = next(task for task in tasks if task.split == "train")
    return tasks, ListReport(reader.rows, first.id, reader.unused(), tuple(notes))


def _refuse_absent_choices(
    mapping: TaskMapping, present: set[str | None], reader: ExampleReader, place: str
) -> None:
    """A misspelt choice would leave out every row of its class."""
    if not (others := list(reader.other_answers)):
        return
    for choice in mapping.choices:
        if label(choice) not in present:
            close = nearest(choice, others)
            fix = f"Did you mean {quoted(close)}?" if close else f"Others are {listed(others)}."
            raise InputError(f"{place}: no row has the answer {quoted(choice)} of choices. {fix}")


def _choices(
    mapping: TaskMapping, pools: Splits, splits: Splits, known: dict[str, str], place: str
) -> tuple[str, ...]:
    if mapping.choices:
        return tuple({label(choice): choice for choice in mapping.choices}.values())
    if mapping.match not in ("auto", "exact", "choice"):
        return ()
    # The model is shown the choices, so nothing in them may come from test rows alone.
    tested = {example.position for example in splits["test"]}
    others = [e for e in (*pools["train"], *pools["holdout"]) if e.position not in tested]
    hidden = {e.label for e in splits["test"] if e.split != "test"} - {e.label for e in others}
    choices = sorted(spelling for name, spelling in known.items() if name not in hidden)
    if mapping.match == "choice" and not (
        0 < len(choices) <= MAX_CHOICES and all(e.label for e in others if e.answer)
    ):
        raise InputError(
            f"{place}: match: choice needs an answer column of at most {MAX_CHOICES} short "
            "classes; list them in tasks.choices, or use another match"
        )
    return tuple(choices)


def _tasks(
    mapping: TaskMapping, splits: Splits, choices: tuple[str, ...], place: str
) -> list[TaskSource]:
    split_of = {example.position: split for split in splits for example in splits[split]}
    examples = in_file_order(example for split in splits.values() for example in split)
    systems = {example.system for example in examples}
    shared = systems.pop() if len(systems) == 1 else ""
    instruction = "\n\n".join(filter(None, (shared, mapping.instruction))) or DEFAULT_INSTRUCTION
    instruction = checked_text(instruction, "instruction", place)
    spelt = {label(choice): choice for choice in choices}
    form = TextInput(
        choices=choices, template=mapping.input or "", marker=mapping.choice_marker or ""
    )
    ids = task_ids([(example.own_id, example.spare_id) for example in examples])
    tasks = []
    for example, name in zip(examples, ids, strict=True):
        if mapping.match == "number" and example.answer and result_number(example.answer) is None:
            raise InputError(
                f"{example.place}: the answer {quoted(example.answer)} is not a number; "
                "correct it, or use another match"
            )
        own_system = "" if shared else example.system
        text = form.with_input("\n\n".join(filter(None, (own_system, example.input))))
        answer = spelt.get(example.label or "", example.answer)
        tasks.append(
            TaskSource(
                id=name,
                row_id=encodable(example.own_id) if example.own_id not in ("", name) else None,
                instruction=instruction,
                split=split_of[example.position],
                answer=_own_choice(example, text) if text.marker else answer,
                match=mapping.match,
                text=text,
                row=example.row.as_json() if example.row else None,
            )
        )
    return tasks


def _own_choice(example: Example, text: TextInput) -> str | None:
    """The row's answer, as its input spells it."""
    if problem := marking_problem(text):
        raise InputError(f"{example.place}: {problem}")
    if example.answer is None or example.answer in text.choices:
        return example.answer
    if named := [choice for choice in text.choices if label(choice) == label(example.answer)]:
        return named[0]
    raise InputError(
        f"{example.place}: the answer {quoted(example.answer)} is none of that row's choices, "
        f"{listed(list(text.choices))}; write it out as it stands there"
    )


def _notes(mapping: TaskMapping, tasks: list[TaskSource], *, matched: bool) -> Iterator[str]:
    for split, size in mapping.sample:
        count = sum(task.split == split for task in tasks)
        if split in mapping.sample.model_fields_set and count < size:
            yield f"sample.{split} is {size:,}, and the list has rows for {count:,}"
    answers = [task.answer for task in tasks if task.answer]
    choices = tasks[0].text.choices if tasks[0].text else ()
    shared = choices and not mapping.choice_marker
    if shared and (unknown := [answer for answer in answers if answer not in choices]):
        yield (
            f"{len(unknown):,} of the test rows cannot be answered rightly, since no other row has "
            f"their class, such as {quoted(unknown[0])}; list every class in tasks.choices"
        )
    words = [len((marked_result(answer) or answer).split()) for answer in answers]
    whole = matched and not choices and mapping.match in ("auto", "exact", "contains")
    if whole and words and median(words) > LONG_ANSWER_WORDS:
        yield (
            "the answers are long texts, which few replies will equal, so `correct` will say "
            "little; set tasks.match to number or to a pattern that finds the result"
        )
