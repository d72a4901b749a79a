"""All that it takes to answer a new input as a run's measured episodes did."""

from typing import Literal

from massloop.domain.documents import Digest, Document
from massloop.domain.settings import Settings
from massloop.domain.task import Task, TextInput
from massloop.domain.workflow import Workflow


class Recipe(Document):
    format: Literal[1] = 1
    run: str
    generation: int
    promoted: bool
    """False for the best so far of a search that has not ended."""
    task: Task
    """What the rows share: the instruction, the input's template and the answer's form."""
    workflow: Workflow | None = None
    """With none the model answers in one call, as trained weights are measured."""
    adapter: Digest | None = None
    settings: Settings
    """`model` is the one that answers. They name a key's variable, and never hold a key."""

    @property
    def text(self) -> TextInput:
        return self.task.text or TextInput()
