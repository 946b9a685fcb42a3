import sys

import pytest

from worstgroup.jobs.train.job import load_mlp, train


@pytest.mark.parametrize("call", [lambda: train("mlp", {}, out="model"), lambda: load_mlp("model")])
def test_a_missing_extra_gives_the_install_command(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"pip install.*\[torch\]"):
        call()
