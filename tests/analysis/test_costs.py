from massloop.analysis.costs import Spending, spent_on
from massloop.v1.events_pb2 import Attempt, Event, WorkAssigned
from massloop.v1.work_pb2 import PURPOSE_MEASUREMENT, PURPOSE_SEARCH, TrainingWork, Work


def attempt(work, tokens, number=1, generation=1, seconds=0):
    header = {"run": "r", "generation": generation}
    yield Event(**header, work_assigned=WorkAssigned(work=work, attempt=number))
    for step, so_far in enumerate((tokens // 2, tokens), 1):
        report = Attempt(work=work.id, number=number, step=step, output_tokens=so_far)
        yield Event(**header, attempt=report, time_ms=seconds * 500 * step)


def test_the_bill_leaves_out_test_tasks_and_later_cycles_whatever_the_work_is_called():
    search = Work(id="g1/a/test", task_id="a", purpose=PURPOSE_SEARCH)
    events = [
        *attempt(search, 1),
        *attempt(search, 10, number=2),
        *attempt(Work(id="x", task_id="h", purpose=PURPOSE_MEASUREMENT), 100),
        *attempt(Work(id="y", task_id="t", purpose=PURPOSE_MEASUREMENT), 1_000),
        *attempt(Work(id="z", task_id="a", purpose=PURPOSE_SEARCH), 10_000, generation=2),
        *attempt(Work(id="w", training=TrainingWork()), 0, seconds=7),
    ]
    assert spent_on(events, 1, {"h"}) == Spending(0, 111, 7)
