"""`check` meets a broken sandbox before a run would."""

import pytest

from massloop import InputError
from tests.support.project import write_project


@pytest.mark.sandbox
@pytest.mark.parametrize("sandbox", [{"python": "env/bin/python"}, {"readable": ["gone"]}])
def test_check_tries_the_sandbox_of_a_project_that_runs_commands(tmp_path, model, client, sandbox):
    config = write_project(tmp_path, model.url, sandbox=sandbox)
    assert client.check(config).ok
    with pytest.raises(InputError, match=rf"sandbox\.{next(iter(sandbox))} .*{tmp_path}"):
        client.check(config, overrides=["episode.tools=[run]"])
    sound = ["episode.tools=[run]", "sandbox.python=null", "sandbox.readable=[]"]
    assert client.check(config, overrides=sound).ok
