"""timm's models. `.ci/run` installs it apart, since its torchvision must match torch's build."""

import json
from importlib.util import find_spec

import pytest
import tiny_networks as tiny
from numpy.testing import assert_allclose
from tiny_networks import torch

import worstgroup as wg

if find_spec("timm") is None:
    pytest.skip("timm is not installed.", allow_module_level=True)
try:
    import timm
except RuntimeError:
    # Torchvision's compiled operators do not load beside a CPU-only torch. timm uses none of them.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import timm

VIT = {"img_size": 32, "embed_dim": 12, "depth": 1}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("vit_tiny_patch16_224", VIT),
        ("deit_tiny_distilled_patch16_224", VIT),  # averages two heads
        ("dla46_c", {}),  # its head is a convolution
    ],
)
def test_a_timm_model_serves_its_repair(name, options, tmp_path):
    torch.manual_seed(0)
    net = timm.create_model(name, num_classes=3, **options).eval()
    images, labels = torch.randn(30, 3, 32, 32), torch.arange(30) % 3
    store = wg.embed(net, [(images, labels)], tmp_path / "store")
    result = tiny.changed(wg.repair(store, "label", method="threshold"))
    with torch.no_grad():
        assert_allclose(store.head(store.features[:]), net(images), 1e-5, 1e-4)
        served = result.merge_into(net)(images).softmax(dim=1)
    assert_allclose(served, result.predict_proba(store), atol=1e-4)


def test_a_checkpoint_of_timms_own_keeps_its_head(tmp_path):
    net = timm.create_model("test_resnet", num_classes=2)
    timm.models._hub.save_for_hf(net, tmp_path / "model", safe_serialization=True)
    config = json.loads((file := tmp_path / "model/config.json").read_text())
    file.write_text(json.dumps(config | {"model_args": {}}))  # as on the hub
    rows = {"path": tiny.save_images(tmp_path, 30), "y": [0, 1] * 15}
    store = wg.embed(tmp_path / "model", rows, tmp_path / "store", image="path", label="y")
    assert_allclose(store.head.weight, net.fc.weight.detach())
    result = tiny.changed(wg.repair(store, "y", method="threshold"))
    result.export(tmp_path / "served", "transformers")
    served = tiny.image_logits(tmp_path / "served", rows["path"])
    assert_allclose(torch.as_tensor(served).softmax(dim=1), result.predict_proba(store), atol=1e-4)
