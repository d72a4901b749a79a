"""The list of runs, one run at a glance, and its mandate."""

from starlette.responses import Response

from massloop_console.drawing.charts import estimates_chart
from massloop_console.index.tags import NEWS
from massloop_console.visit import Visit


def runs(visit: Visit) -> Response:
    newest_first = [*visit.snapshot.runs.values()][::-1]
    return visit.page(
        "runs",
        runs=visit.paged(newest_first),
        waiting=[run for run in newest_first if run.status.changes_waiting][:5],
    )


def overview(visit: Visit) -> Response:
    run = visit.run
    sealed = [series for series in run.series if series.sealed]
    return visit.page(
        "overview",
        summary=visit.console.backend.summary(run.status),
        news=run.tagged(NEWS, 8),
        headline=next(iter(sealed or run.series), None),
        chart=estimates_chart,
    )


def mandate(visit: Visit) -> Response:
    return visit.page("mandate", tasks=visit.paged(visit.mandate.status.terms.tasks))
