"""A simulated run whose artifacts and log are in a real home, so that a client can read it."""

from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from massloop import Client
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.adapters.home import Home
from massloop.adapters.keys import public_line
from massloop.audit.checkpoints import sign_checkpoint
from massloop.client.export import export
from massloop.client.source import LocalSource
from massloop.domain.conversation import Conversation, Message, Trajectory, Turn
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.state.work import kind_of
from massloop.v1.events_pb2 import RunStarted
from massloop.v1.governance_pb2 import ArtifactErased
from tests.support.world import KEYS, World, result_of, task


def intrude(home, *erased):
    """Append a stranger's own mandate, whose tasks are missing or rubbish, and its tombstones.

    Returns a file of the real principal's key.
    """
    with patch.dict(KEYS, principal=KEYS["stranger"]):
        other = World([task("x"), task("y", task=home.artifacts().put(b"no task"))])
        for digest in erased:
            assert not other.act(ArtifactErased(digest=digest))
    with closing(home.open_log()) as log:
        log.append(other.state.id, *other.log)
    (key := home.path.with_name("principal.pub")).write_bytes(public_line(KEYS["principal"]))
    return key


class StoredWorld(World):
    def __init__(
        self, folder, answer=lambda work: None, run="r", text=None, sealed=None, **options
    ):
        self._first_run = run
        self.home, self._saved = Home(Path(folder) / "home"), 0
        self.store = self.home.artifacts()
        tasks = [
            task(
                name,
                task=self.store.put_document(Task(id=name, instruction=name, text=text)),
                workflow=self._workflow(name),
                sealed=sealed,
            )
            for name in "ab"
        ]
        collection = {"against_bare": "skip"}
        super().__init__(
            tasks, lambda work: answer(work) or self._result(work), collection=collection, **options
        )

    def record(self, payload, *arguments, **header):
        if isinstance(payload, RunStarted):
            self.focus = self._first_run
        return super().record(payload, *arguments, **header)

    def tree(self, **files):
        entries = [
            Entry(path=path, content=self.store.put(text.encode()), size=len(text))
            for path, text in sorted(files.items())
        ]
        return self.store.put_document(Tree(entries=entries))

    def _workflow(self, text):
        agents = [{"id": "one", "role": "One", "instruction": text}]
        return self.store.put_document(Workflow.model_validate({"agents": agents}))

    def _result(self, work):
        result, text = result_of(work), f"{work.id} {work.seed} {work.weights.adapter} {self.focus}"
        match kind_of(work):
            case "episode":
                turns = [Turn(message=Message(role="user", content=text))]
                said = Conversation(id="main", agent="main", tools=(), bare_tools=(), turns=turns)
                result.trajectory = self.store.put_document(
                    Trajectory(task_id=work.task_id, conversations=[said])
                )
                result.episode = self.store.put(f"episode {text}".encode())
                result.workspace = self.tree(answer=text)
            case "proposal" if result.workflow:
                result.workflow = self._workflow(text)
            case "dataset":
                result.dataset = self.tree(**{"dataset.jsonl": text})
            case "training":
                result.adapter = self.tree(config="shared", weights=text)
                result.gpu = self.settings.training.device == "cuda"
        return result

    def saved(self):
        """A client on the home, whose log now holds all that has happened."""
        with closing(self.home.open_log()) as log:
            for record in self.log[self._saved :]:
                log.append(self.state.id, record)
        self._saved = len(self.log)
        return Client(self.home.path)

    def seal(self, mandate, events, subject, signer="authority"):
        assert events == self.state.sequence
        return sign_checkpoint(KEYS[signer], mandate, self.state.tree, self.clock, subject)

    def export(self, generation, to):
        self.saved()
        export(LocalSource(self.home), self.focus, generation, to, self.seal)
        return to

    def settle(self, verdict=lambda request: True):
        """Finish, with an approver answering each request."""
        while self.finish().run.blocked:
            for change in list(self.run.waiting.values()):
                assert not self.answer_change(change.request, verdict(change.request))
        return self

    def heir(self, generation):
        """The finished run "heir", in this home, of a mandate that starts from a generation."""
        pin = {
            "mandate": self.state.id,
            "run": self.focus,
            "generation": generation,
            "adapter": self.run.generations[generation].trained.adapter,
            "events": self.state.sequence,
            "root": self.state.tree.root().hex(),
        }
        folder = self.home.path.parent
        return StoredWorld(folder, terms={"ancestor": pin}, run="heir", generations=1).finish()

    def sequence_of(self, kind, generation):
        """That of the last such event."""
        return max(
            number
            for number, event in enumerate(self.accepted, 1)
            if event.HasField(kind) and event.generation == generation
        )
