"""The trainer's work, done again in a child process that sees only a scratch folder."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.domain.documents import Document
from massloop.errors import FatalError
from massloop.v1.work_pb2 import Assignment

STORE = "artifacts"


class Request(Document):
    """One line to the child: an assignment in hex, or else two adapters to compare."""

    assignment: str = ""
    compare: tuple[str, str] | None = None


class WeightDifference(Document):
    """Between what two adapters add to the base's weights: B x A, scaled, over all layers."""

    relative: float
    """The Frobenius norm of the difference, over that of the recorded adapter's."""
    largest: float
    """The most that any one weight differs."""


class Answer(Document):
    made: str = ""
    """The digest of the dataset or the adapter."""
    base: str = ""
    difference: WeightDifference | None = None
    problem: str = ""


@dataclass
class Retrainer:
    store: ObjectArtifacts
    _child: "subprocess.Popen[bytes]"
    _errors: Path

    def make(self, assignment: Assignment) -> Answer:
        return self._ask(Request(assignment=assignment.SerializeToString().hex()))

    def compare(self, recorded: str, rebuilt: str) -> Answer:
        return self._ask(Request(compare=(recorded, rebuilt)))

    def _ask(self, request: Request) -> Answer:
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        with suppress(BrokenPipeError):
            self._child.stdin.write(request.to_json().encode() + b"\n")
            self._child.stdin.flush()
        if line := self._child.stdout.readline():
            return Answer.model_validate_json(line)
        last = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
        killed = self._child.wait() < 0
        raise FatalError(
            "the rebuild was killed, perhaps for lack of memory"
            if killed
            else f"the rebuild failed: {last}"
        )


@contextmanager
def open_retrainer() -> Iterator[Retrainer]:
    with TemporaryDirectory(prefix="massloop-rebuild-", ignore_cleanup_errors=True) as name:
        store, log = ObjectArtifacts.in_folder(Path(name, STORE)), Path(name, "errors.log")
        with (
            log.open("wb") as errors,
            suppress(BrokenPipeError),
            subprocess.Popen(
                [sys.executable, "-P", "-m", "massloop_host.retraining_child", name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as child,
        ):
            try:
                yield Retrainer(store, child, log)
            finally:
                child.kill()
