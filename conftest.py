from importlib.util import find_spec
from pathlib import Path

import pytest

_HAS_TORCH = all(map(find_spec, ("torch", "transformers", "accelerate", "PIL")))
collect_ignore_glob = [] if _HAS_TORCH else ["src/*/neural/*"]


def pytest_ignore_collect(collection_path, config):
    """Looking for examples imports a module, which may need an extra. Skip those with none."""
    is_source = collection_path.is_relative_to(config.rootpath / "src")
    if is_source and collection_path.suffix == ".py" and b">>>" not in collection_path.read_bytes():
        return True
    return None


def pytest_runtest_setup(item):
    is_example = isinstance(item, pytest.DoctestItem)
    if is_example and not _HAS_TORCH and "torch extra" in item.dtest.docstring:
        pytest.skip("This example needs the torch extra.")


def pytest_addoption(parser):
    parser.addoption("--passed", type=Path, help="A file of tests that passed, which are left out.")


def pytest_collection_modifyitems(config, items):
    """CI runs with the extras only what it could not run without them."""
    if file := config.getoption("passed"):
        passed = {line.removeprefix("PASSED ") for line in file.read_text().splitlines()}
        items[:] = [item for item in items if item.nodeid not in passed]
