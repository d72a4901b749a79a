"""Data parallelism under torchrun, on two CPU processes."""

import asyncio
import tempfile
from pathlib import Path

import psutil
import pytest

from massloop.adapters.artifacts.trees import restore_tree
from massloop_host.retraining_child import weight_difference
from massloop_trainer import local
from massloop_trainer.request import TrainingRequest
from tests.support.jobs import store_in
from tests.support.training import in_this_process
from tests.support.trajectories import Built, exchange

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


def listening():
    found = (
        each
        for child in psutil.Process().children(recursive=True)
        for each in child.net_connections()
    )
    return {each.laddr.ip for each in found if each.status == "LISTEN"}


def test_two_processes_learn_what_one_does_from_a_checkpoint_of_either(tmp_path, base, monkeypatch):
    # They share too little for one pass, so the processes differ in their number of passes.
    answers = [exchange(f"{n}?" * 12, letter * n) for n, letter in enumerate("abcde", 1)]
    store, dataset = store_in(tmp_path), Built(tmp_path, base, answers, answers[:3]).event.dataset
    # Three windows do not divide between two processes.
    training = {"rank": 2, "steps": 6, "windows_per_step": 3, "save_every": 2, "validate_every": 3}
    fields = {"base": str(base), "revision": None, "seed": 1, "parent": "", "merge": False}
    request = TrainingRequest(
        training=training | {"learning_rate": 0.01, "rehearsal": 3}, dataset=dataset, **fields
    )
    addresses, before = set(), listening()

    def train(processes, *checkpoints):
        reports, scratch = [], Path(tempfile.mkdtemp(dir=tmp_path))

        async def note(report):
            reports.append(report)
            if len(reports) == 1:
                addresses.update(listening())

        resumed = request.model_copy(update={"checkpoints": checkpoints})
        outcome = asyncio.run(local.carry_out(resumed, store, scratch, note, processes))
        restore_tree(store, outcome.adapter, scratch / "adapter")
        return reports, scratch / "adapter"

    with monkeypatch.context() as patch:
        patch.setattr(local, "run_child", in_this_process)
        alone, expected = train(1)
    together, adapter = train(2, alone[1].checkpoint)
    monkeypatch.setattr(local, "run_child", in_this_process)
    _, resumed = train(1, together[1].checkpoint)

    assert [report.at.step for report in together] == [3, 4, 5, 6]
    for one, two in zip(alone[2:], together, strict=True):
        assert two.at.loss == pytest.approx(one.at.loss, rel=0.01)
        assert (two.at.validation_loss or 0) == pytest.approx(one.at.validation_loss or 0, rel=0.01)
    assert weight_difference(expected, adapter).relative < 0.02
    assert weight_difference(expected, resumed).relative < 0.02
    assert addresses - before <= {"127.0.0.1", "::1"}
    assert addresses
