from importlib.util import find_spec

import pytest

# Doctests import every module, and these need an extra.
_HAS_TORCH = all(map(find_spec, ("torch", "transformers", "accelerate", "PIL")))
collect_ignore_glob = [] if _HAS_TORCH else ["src/*/neural/*"]
collect_ignore_glob += [] if find_spec("onnx") else ["src/*/export/onnx_table.py"]


def pytest_runtest_setup(item):
    is_example = isinstance(item, pytest.DoctestItem)
    if is_example and not _HAS_TORCH and "torch extra" in item.dtest.docstring:
        pytest.skip("This example needs the torch extra.")
