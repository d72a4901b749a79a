"""A mandate that starts from another's weights."""

import shutil

import pytest

from massloop import Client, InputError
from tests.support.project import write_project


def test_a_descendant_uses_its_parents_adapter_and_ends_with_its_parents_mandate(
    done, tmp_path, model
):
    home = shutil.copytree(done.folder / ".massloop", tmp_path / ".massloop")
    client, parent, key = Client(home), done.status, home / "keys/principal"
    config = write_project(
        tmp_path, model.url, model={"base": parent["settings"]["model"]["base"]}, generations=1
    )

    child = client.run(config, parent=f"{parent['run']}:1")
    adapter = parent["generations"][1]["adapter_digest"]
    assert {request["model"] for request in model.requests} == {f"massloop-{adapter[7:23]}"}
    assert child.mandate != parent["mandate"]

    client.revoke(parent["run"], key=key)
    assert (client.status(child.run).status, model.adapters) == ("revoked", {})
    assert list(client.events(child.run))[-1].type == "ancestor_revoked"
    with pytest.raises(InputError, match="revoked"):
        client.run(config, parent=f"{parent['run']}:1")
    client.audit_export(child.run, tmp_path / "bundle.zip")
    audit = client.audit_verify(tmp_path / "bundle.zip", trust=f"{key}.pub")
    assert (audit.ok, audit.revoked, len(audit.mandates)) == (True, True, 2)
