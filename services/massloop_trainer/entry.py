"""`python -m massloop_trainer.entry SPEC`: one cycle's training, in a process of its own.

Standard output carries the lines of `massloop_trainer.spec`, and nothing else.
"""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from massloop.errors import FatalError, MassloopError
from massloop_trainer.failures import explain, has_lost_a_peer
from massloop_trainer.spec import Failed, Line, Spec


def run(spec: Spec, say: Callable[[Line], None]) -> bool:
    """Train, and say how it went. Raises only what it cannot explain."""
    try:
        spec.output.mkdir(parents=True, exist_ok=True)
        from massloop_trainer.fitting import fit

        if trained := fit(spec, say):
            say(trained)
    except Exception as error:
        known = error if isinstance(error, MassloopError) else explain(error, spec.output)
        # Then the cause is another process's to tell, and a later attempt may go well.
        if known is None and (spec.world == 1 or has_lost_a_peer(error)):
            raise
        # torchrun's own report would push a worker's traceback out of the last lines.
        known = known or FatalError(f"a training process failed: {error!r}")
        traceback.print_exc()
        say(Failed(cause=str(known)))
        return False
    return True


def _die_when_stdin_closes() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        sys.exit("usage: python -m massloop_trainer.entry SPEC")
    spec = Spec.model_validate_json(Path(arguments[0]).read_bytes())
    if spec.ends_with_stdin:
        threading.Thread(target=_die_when_stdin_closes, daemon=True).start()
    with os.fdopen(os.dup(1), "w") as lines:
        os.dup2(2, 1)  # What the libraries print goes to standard error.
        return 0 if run(spec, lambda line: print(line.to_json(), file=lines, flush=True)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
