"""All that a search strategy of your own may use. docs/search.md has an example.

Of a `TaskCycle`: `id`, `play`, `played`, `judge`, `on`, `task` and `search`; and of its `track`,
`first_workflow`, `incumbent`, `history`, `rounds` and `notes`. The rest of it may change.
"""

from massloop.core.contest import contest
from massloop.core.cycle import Asks, TaskCycle
from massloop.core.documents import derive_seed
from massloop.core.proposals import Admission, admit, clear, executed, propose
from massloop.core.strategies.incumbent import Incumbent
from massloop.core.strategy import Effort, Round, Strategy
from massloop.v1.work_pb2 import Feedback

__all__ = [
    "Admission",
    "Asks",
    "Effort",
    "Feedback",
    "Incumbent",
    "Round",
    "Strategy",
    "TaskCycle",
    "admit",
    "clear",
    "contest",
    "derive_seed",
    "executed",
    "propose",
]
