"""Rules for the test suite's own modules."""

import ast
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


def imported_test_modules(source):
    """The test modules that `source` imports, by any form of the import statement."""
    parts = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [getattr(node, "module", None) or "", *(a.name for a in node.names)]:
                parts += name.split(".")
    return [part for part in parts if part.startswith("test_")]


def test_no_module_imports_a_test_module():
    found = {path: imported_test_modules(path.read_text()) for path in TESTS.rglob("*.py")}
    assert Path(__file__) in found
    offenders = {str(path.relative_to(TESTS)): names for path, names in found.items() if names}
    assert not offenders, "move what is shared to tests/support/ or conftest.py"


@pytest.mark.parametrize(
    "source",
    [
        "import tests.test_lock",
        "from tests import test_lock",
        "from tests.test_lock import PINNED",
        "from . import test_lock",
        "def late():\n    from .test_lock import PINNED",
    ],
)
def test_each_form_of_import_is_noticed(source):
    assert imported_test_modules(source) == ["test_lock"]
