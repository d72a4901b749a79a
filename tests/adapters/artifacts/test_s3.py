import time

import pytest

from massloop.adapters.artifacts import backend
from massloop.adapters.home import Home
from massloop.adapters.rpc.certificates import new_authority
from massloop.errors import FatalError, InputError, OutageError
from tests.support.s3 import secret_of

DIGEST = "sha256:" + "0" * 64


def user(name):
    return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": secret_of(name)}


@pytest.mark.s3
def test_the_loops_credentials_do_not_open_the_sealed_store(on_s3):
    home = on_s3()
    digest = home.sealed().put(b"the answer")
    assert not home.artifacts().has(digest)
    assert not home.path.exists()
    loop = on_s3(MASSLOOP_SEALED_AWS_ACCESS_KEY_ID="", MASSLOOP_SEALED_AWS_SECRET_ACCESS_KEY="")
    with pytest.raises(FatalError, match=r"MASSLOOP_SEALED=.* refuses .* in AWS_ACCESS_KEY_ID"):
        loop.sealed().get(digest)


@pytest.mark.s3
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (user("reader"), "refuses the credentials in AWS_ACCESS_KEY_ID .AccessDenied"),
        ({"AWS_SECRET_ACCESS_KEY": "planted-wrong"}, "refuses the credentials"),
        ({"AWS_ACCESS_KEY_ID": "planted-nobody"}, "refuses the credentials"),
    ],
)
def test_a_missing_permission_is_fatal_and_names_its_variable(on_s3, changes, message):
    with pytest.raises(FatalError, match=message) as caught:
        on_s3(**changes).artifacts().put(b"x")
    assert "planted" not in str(caught.value)


@pytest.mark.s3
def test_a_missing_bucket_is_not_taken_for_an_empty_one(on_s3):
    home = on_s3(MASSLOOP_ARTIFACTS="s3://misspelt/x", **user("owner"))
    key_values = home.key_values("notes")
    for read in (
        lambda: home.artifacts().get(DIGEST),
        lambda: key_values.get("a"),
        key_values.list,
    ):
        with pytest.raises(FatalError, match="s3://misspelt/x names a bucket that"):
            read()


@pytest.mark.s3
def test_a_server_that_is_down_is_an_outage_and_is_used_again_once_it_is_back(
    s3, on_s3, monkeypatch
):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0.2)
    store = on_s3().artifacts()
    digest = store.put(b"kept")
    s3.stop()
    try:
        for call in (store.get, store.has, store.delete, lambda _: store.put(b"new")):
            time.sleep(backend.RETRY_SECONDS)  # Or the last outage would answer.
            with pytest.raises(OutageError, match=f"does not answer at {s3.url}"):
                call(digest)
    finally:
        s3.start()
    time.sleep(backend.RETRY_SECONDS)
    assert store.get(digest) == b"kept"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"MASSLOOP_SEALED": "s3://user:planted@bucket"}, "MASSLOOP_SEALED must be s3://"),
        ({"MASSLOOP_SEALED": "s3://bucket/../up"}, "MASSLOOP_SEALED must be s3://"),
        ({"MASSLOOP_SEALED": "bucket"}, "MASSLOOP_SEALED must be s3://"),
        ({"MASSLOOP_ARTIFACTS": "s3://bucket/"}, "MASSLOOP_SEALED lies in MASSLOOP_ARTIFACTS"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "AWS_ENDPOINT_URL must be a URL"),
        ({"MASSLOOP_SEALED_AWS_ACCESS_KEY_ID": "planted"}, "SEALED_AWS_SECRET_ACCESS_KEY go tog"),
        ({"AWS_CA_BUNDLE": "/nowhere"}, "cannot read AWS_CA_BUNDLE=/nowhere"),
        ({"AWS_CA_BUNDLE": "/dev/null"}, "AWS_CA_BUNDLE=/dev/null must be a file of PEM"),
    ],
)
def test_a_bad_setting_is_named_before_any_request(tmp_path, monkeypatch, changes, message):
    right = {"MASSLOOP_SEALED": "s3://bucket/a", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    for name, value in (right | user("loop") | changes).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message) as caught:
        Home.at(tmp_path).sealed()
    assert "planted" not in str(caught.value)


def test_a_ca_bundle_works_after_a_windows_editor_has_saved_it(tmp_path, monkeypatch):
    pem = new_authority().certificate_pem.decode()
    (tmp_path / "ca.pem").write_text(pem, encoding="utf-8-sig", newline="\r\n")
    given = {"AWS_ENDPOINT_URL": "https://127.0.0.1:1", "AWS_CA_BUNDLE": str(tmp_path / "ca.pem")}
    for name, value in (given | user("loop")).items():
        monkeypatch.setenv(name, value)
    assert str(backend.open_backend("s3://bucket", "MASSLOOP_ARTIFACTS")) == "s3://bucket"
