"""The source of the function that `score` names, and the tasks that it scores.

The user's code is only parsed here. It runs in the authority's sandbox.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from massloop.domain.score import ScoreSettings
from massloop.project.code import Code
from massloop.project.sources import ScoreSource, TaskSource


def read_score(settings: ScoreSettings, place: str) -> ScoreSource:
    """The function's module, those of its folder that they import in turn, and the listed files."""
    code = Code(Path(settings.folder), place, "score", "the score function")
    code.add_function(settings.python)
    for name in settings.files:
        code.add_listed(name)
    nodes = (node for tree in code.modules.values() for node in ast.walk(tree))
    wants_row = any(isinstance(node, ast.arg) and node.arg == "row" for node in nodes)
    return ScoreSource(settings.python, dict(sorted(code.contents.items())), wants_row)


def with_score(tasks: Sequence[TaskSource]) -> tuple[TaskSource, ...]:
    """Where only some tasks have an answer, the others are the judge's, as they are for `match`."""
    labelled = any(task.answer is not None for task in tasks)
    scored = [replace(task, scored=task.answer is not None or not labelled) for task in tasks]
    first = min((t for t in scored if t.scored), key=lambda task: task.split != "train")
    return tuple(replace(task, tries_score=task is first) for task in scored)
