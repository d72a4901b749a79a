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
