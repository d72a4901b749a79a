"""The fold of a whole log: one state for each mandate, and its runs by name."""

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial

from massloop.errors import InputError, MassloopError, UpgradeError
from massloop.governance.mandate import mandate_id
from massloop.state.events import SetAside, open_record
from massloop.state.reducer import evolve
from massloop.state.run import Run, State


class Ledger:
    def __init__(self, reread: Callable[[str], Iterable[bytes]]) -> None:
        """`reread` gives a mandate's records from the first."""
        self.states: dict[str, State] = {}
        self.crashed = False
        """Whether a bug, rather than the log, has halted a mandate."""
        self.trusts: Callable[[str], bool] = lambda founder: True
        """Whose mandates are listed. Whoever can write to the log can grant one of their own."""
        self.vouched: Container[str] = ()
        """The mandates whose signatures are not checked, on the terms that `evolve` sets."""
        self._reread = reread

    def adopt(self, states: Iterable[State]) -> None:
        """Take over states that were folded elsewhere."""
        for state in states:
            state.reread = partial(self._reread, state.id)
            self.states[state.id] = state

    def state(self, mandate: str) -> State:
        """A mandate's state, which is blank before its grant."""
        return self.states.get(mandate) or State(mandate, partial(self._reread, mandate))

    def granted(self) -> list[State]:
        """Oldest first."""
        return sorted((s for s in self._trusted() if s.mandate), key=lambda s: s.granted_ms)

    def land(self, mandate: str, record: bytes) -> str:
        """Fold one record. Returns why it was set aside, or an empty string."""
        state = self.state(mandate)
        try:
            evolve(state, record, mandate in self.vouched)
        except SetAside as reason:
            return str(reason)
        except MassloopError:
            raise  # The log could not be read again, and nothing has changed.
        except Exception as error:
            # The state may be half changed. Other mandates go on.
            self.crashed = True
            state.halted = (
                f"mandate {mandate[:12]} cannot be folded past event {state.sequence} "
                f"({type(error).__name__}); report this as a bug, or upgrade massloop"
            )
            return state.halted
        finally:
            if state.halted and not state.founder:
                state.founder = _granter(mandate, record)
            if state.founder:
                self.states[mandate] = state
        return ""

    def runs(self) -> list[tuple[State, Run]]:
        """Oldest first."""
        found = [(state, run) for state in self._trusted() for run in state.runs.values()]
        return sorted(found, key=lambda pair: (pair[1].started_ms, pair[1].id))

    def find(self, name: str) -> tuple[State, Run]:
        """A run by its id, a unique prefix of it, or `last`. An untrusted one, by its id alone."""
        for state in self._trusted():
            if name in state.runs and not state.halted:
                return state, state.runs[name]
        runs = self.runs()
        # Measuring the last run must not make it the last but one.
        subjects = [pair for pair in runs if not (pair[1].study and pair[1].study.subject)]
        found = subjects[-1:] if name == "last" else [p for p in runs if p[1].id.startswith(name)]
        # The run that is meant may lie in a part of the log that this release cannot read.
        suspects = self._trusted() if name == "last" or not found else [found[0][0]]
        if halted := next((state.halted for state in suspects if state.halted), ""):
            raise UpgradeError(halted)
        for state in () if found else self.states.values():
            if state.runs and name == "last":
                raise InputError(
                    "this server has runs only of principals that it does not trust; see "
                    "massloop serve --trust"
                )
            if name in state.runs and not state.halted:
                return state, state.runs[name]
        if not runs:
            raise InputError("there are no runs yet; check --home, or start one with massloop run")
        if not found or not name:
            raise InputError(f"no run is named {name!r}; massloop status lists the runs")
        if len(found) > 1:
            ids = ", ".join(run.id for _, run in found[:5])
            raise InputError(f"{name!r} fits several runs ({ids}); give more of the id")
        return found[0]

    def _trusted(self) -> list[State]:
        return [state for state in self.states.values() if self.trusts(state.founder)]


def _granter(mandate: str, record: bytes) -> str:
    """Before a grant any key is as good as another, so only the grant itself can halt the fold."""
    with suppress(SetAside):
        event, key = open_record(record)
        if mandate_id(event.mandate_granted.mandate_json) == mandate:
            return key
    return ""
