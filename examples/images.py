"""Train a small torch network on images with a shortcut, repair it, and merge the repair in."""

import tempfile

import polars as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import worstgroup as wg

# The class is the direction of the stripes. The tint gives it away in 95% of the images.
torch.manual_seed(0)
labels = torch.randint(2, (4000,))
tints = torch.where(torch.rand(4000) < 0.95, labels, 1 - labels)
stripes = (torch.arange(8) % 2).float().expand(8, 8)
images = torch.randn(4000, 3, 8, 8) + 0.5 * torch.stack([stripes, stripes.T])[labels, None]
images[:, 0] += 2 * tints[:, None, None] - 1
dataset = TensorDataset(images)
rows = pl.DataFrame({"stripes": labels.numpy(), "tint": tints.numpy()})

network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 2))
with tempfile.TemporaryDirectory() as folder:
    trained = wg.train(
        network,
        dataset,
        rows=rows,
        label="stripes",
        epochs=3,
        learning_rate=1e-3,
        out=f"{folder}/model",
    )
    rows = pl.read_parquet(f"{folder}/model/rows.parquet")  # now with the split that training used
    store = wg.embed(
        trained.model, DataLoader(dataset, 256), f"{folder}/store", rows=rows, label="stripes"
    )

    # The repair is not told the tint. Only the final audit is.
    result = wg.repair(
        store.features,
        rows["stripes"],
        head=store.head,
        audit_attributes=rows["tint"],
        split=rows["split"],
    )
    print(result)

    repaired = result.merge_into(trained.model)  # a plain torch module
    agreement = (repaired(images).argmax(dim=1).numpy() == result.predict(store.features)).mean()
print(f"The merged network agrees with the repair on {agreement:.0%} of the images.")
