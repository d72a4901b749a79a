from datetime import UTC, datetime

import pytest

from massloop.adapters.keys import read_public_key, write_key_pair


@pytest.mark.parametrize("time", ["2099-01-01T00:00:00Z", "2099-01-01 05:30:00+05:30"])
def test_an_expiry_is_read_in_its_zone(project, time):
    terms = project.write({"mandate.yaml": f"limits:\n  expires: {time}\n"}).load().terms
    assert terms.file.limits.expires == datetime(2099, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "time", ["20990101", "'2099'", "30", "2099-01-01", "2099-01-01T10:00:00", "01/02/2099 10:00"]
)
def test_an_expiry_that_is_no_certain_moment_is_refused_with_the_form_to_use(project, time):
    refusal = project.write({"mandate.yaml": f"limits:\n  expires: {time}\n"}).refusal()
    assert refusal.startswith("mandate.yaml:2: ")
    assert "as in 2030-12-31T00:00:00Z" in refusal


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("approvers: [keys/a.pub]", "`reviewer: keys/reviewer.pub`"),
        ("approvers: keys/a.pub", "`reviewer: keys/reviewer.pub`"),
        ("approvers: {Jo B: keys/a.pub}", "starting with a letter or digit"),
        ("tools:\n#  - run", "remove it for the config's"),
        ("principal: ''", "fill it in"),
    ],
)
def test_a_term_that_could_be_misread_is_refused_with_its_fix(project, text, fix):
    refusal = project.write({"mandate.yaml": text}).refusal()
    assert refusal.startswith("mandate.yaml:1: ")
    assert refusal.endswith(fix)


def test_a_key_is_a_line_or_a_path_whatever_its_folder_is_called(project):
    public = write_key_pair(project.root / "ssh-keys" / "a")
    text = f"approvers:\n  a: ssh-keys/a.pub\n  b: {public.read_text()}"
    approvers = project.write({"mandate.yaml": text}).load().terms.approvers
    assert approvers == dict.fromkeys("ab", read_public_key(public))
