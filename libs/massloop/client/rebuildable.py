"""What `clean --derived` may remove."""

from massloop.adapters.artifacts.references import Reference, is_whole, reached
from massloop.adapters.home import Home
from massloop.client.history import index_of
from massloop.client.recipe import recipe_of
from massloop.client.source import LocalSource
from massloop.state.generation import Generation
from massloop.state.ledger import Ledger
from massloop.state.run import Run


def rebuildable(home: Home, ledger: Ledger, erased: set[str]) -> set[Reference]:
    """The datasets and adapters that `rebuild` can make again, and that nothing is using."""
    source, spare, needed = LocalSource(home, snapshots=False), set[Reference](), set()
    store, again = source.artifacts, set[str]()
    for state in ledger.granted():
        if state.terms.ancestor:
            needed.add(Reference("adapter", state.terms.ancestor.adapter))
        for run in state.runs.values():
            if run.study and not (run.completed or run.cancelled or state.revocation):
                needed |= {Reference("adapter", a.adapter) for a in run.study.arms if a.adapter}
            trained = [generation for generation in run.generations if generation.trained]
            index = index_of(source, run.id) if trained else None
            for generation in trained:
                assert index is not None
                recipe, parent = recipe_of(index, generation.number), generation.parent.adapter
                made = (
                    Reference("dataset", recipe.dataset),
                    Reference("adapter", recipe.trained.adapter),
                )
                inputs = set(recipe.trajectories.values())
                possible = (
                    not recipe.misranked
                    and not recipe.trained.gpu
                    and not erased & {*inputs, *(each.digest for each in reached(store, made))}
                    and all(map(store.has, inputs))
                    and (parent in ("", *again) or is_whole(store, Reference("adapter", parent)))
                )
                if possible:
                    again.add(recipe.trained.adapter)
                (spare if possible and not _in_use(run, generation) else needed).update(made)
    return spare - needed


def _in_use(run: Run, generation: Generation) -> bool:
    serves = generation.weights == run.generations[run.serving].weights
    return not run.state.revocation and (serves or not run.completed)
