"""The lineage and its measures, and one generation."""

from starlette.responses import Response

from massloop_console.drawing.charts import estimates_chart, loss_chart
from massloop_console.drawing.lineage import COLUMNS, lineage_of
from massloop_console.losses import losses_of
from massloop_console.visit import Visit

_LOSS_CHARTS = 4


def generations(visit: Visit) -> Response:
    run, mandates = visit.run, visit.snapshot.mandates.values()
    every = run.status.generations
    shown = visit.paged(every, size=COLUMNS, default=len(every))
    trained = [one.number for one in shown.rows if one.training][-_LOSS_CHARTS:]
    heirs = [one.status for one in mandates if one.status.terms.ancestor]
    return visit.page(
        "generations",
        generations=shown,
        lineage=lineage_of(run, visit.snapshot.runs, range(shown.start, shown.start + COLUMNS)),
        heirs=[one for one in heirs if one.terms.ancestor and one.terms.ancestor.run == run.id],
        losses={number: losses_of(run, number) for number in trained},
        chart=estimates_chart,
        loss_chart=loss_chart,
    )


def generation(visit: Visit) -> Response:
    run, one = visit.run, visit.generation()
    task_rows = run.task_states[one.number]
    built = [f for f in run.work(f"g{one.number}/dataset") if f.type == "dataset_built"]
    return visit.page(
        "generation",
        generation=one,
        searched=visit.paged(task_rows.searched, size=10),
        measured=visit.paged(task_rows.measured, "measured", 10),
        dataset=built[-1].event.dataset_built if built else None,
        losses=losses_of(run, one.number),
        loss_chart=loss_chart,
    )
