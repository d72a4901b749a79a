"""What a finished run's log says of each row."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from massloop import Client
from massloop.adapters.home import Home
from massloop.domain.records import Episode, Verdict
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.views.documents import RunStatus


@dataclass
class Record:
    home: Home
    status: RunStatus
    truth: dict[str, str]
    """By input."""
    tasks: dict[str, dict[str, Task]] = field(default_factory=lambda: defaultdict(dict))
    """By "train" or "test", and then by id."""
    answers: dict[tuple[int, str], dict[str, str]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """By generation and the work's label, such as "test" or "collect-1", and then by task id."""
    ratings: dict[str, tuple[Verdict, float]] = field(default_factory=dict)
    """Of generation 1's rows, each with its confidence."""
    dropped: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    panels: dict[int, dict] = field(default_factory=dict)
    team: Workflow | None = None
    """The two views together, as generation 1's search raced them."""
    training_seed: int = 0

    @classmethod
    def of(cls, folder: Path, truth: dict[str, str]) -> "Record":
        client, home = Client(folder / "home"), Home(folder / "home")
        record, store = cls(home, client.status("last"), truth), home.artifacts()
        for event in client.events(record.status.run):
            said, number = event.payload, event.generation
            name = str((event.attempt or {}).get("work") or said.get("work", {}).get("id", ""))
            _, task, label = name.split("/") if name.count("/") == 2 else ("", "", "")
            if event.type == "work_assigned" and label in ("test", "collect-1"):
                split = "test" if label == "test" else "train"
                record.tasks[split][task] = store.get_document(said["work"]["task"], Task)
            elif event.type == "work_assigned" and name == "g1/training":
                record.training_seed = said["work"]["seed"]
            elif event.type == "episode_finished":
                answer = store.get_document(said["episode"], Episode).answer
                record.answers[number, label][task] = str(answer)
            elif event.type == "verdict_reached" and (number, label) == (1, "rating"):
                verdict = store.get_document(said["verdict"], Verdict)
                record.ratings[task] = verdict, said["preference"]
            elif event.type == "workflow_proposed" and number == 1 and said["workflow"]:
                proposed = store.get_document(said["workflow"], Workflow)
                record.team = proposed if len(proposed.agents) > 1 else record.team
            elif event.type == "rows_selected":
                record.dropped[number] = set(said["dropped"])
            elif event.type == "judge_tested":
                record.panels[number] = said.get("panel") or {}
        return record

    def marks(self, split: str, answers: dict[str, str]) -> str:
        """A 1 or a 0 for each of these rows, in the order of their ids."""
        tasks = self.tasks[split]
        return "".join(
            str(int(answers[name] == self.truth[tasks[name].text.input]))
            for name in sorted(answers)
        )
