"""import-linter sees imports. A module that is started by its name must keep the order too."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_package_starts_no_module_of_another():
    started = {
        (path.relative_to(ROOT).parts[1], package)
        for folder in ("libs", "services")
        for path in (ROOT / folder).rglob("*.py")
        for package in re.findall(r'"-m",\s*"(massloop\w*)', path.read_text())
    }
    assert ("massloop_host", "massloop_host") in started
    assert [(starter, package) for starter, package in started if starter != package] == []


def test_tests_share_code_only_through_the_support_package():
    """The generators of stored releases are commands, which stay beside what they write."""
    found = {
        (path.relative_to(ROOT).parts[1], module)
        for path in (ROOT / "tests").rglob("*.py")
        for module in re.findall(
            r"^ *(?:from|import) ((?:tests|benchmarks)\S*)", path.read_text(), re.M
        )
    }
    assert ("client", "tests.support.world") in found
    own = {"benchmarks": "benchmarks", "compatibility": "tests.compatibility"}
    assert [
        (folder, module)
        for folder, module in found
        if ".test_" in module or not module.startswith(own.get(folder, "tests.support"))
        if not module.startswith("tests.support")
    ] == []
