from pathlib import Path

from manual import made_up, made_up_networks
from tiny_networks import torch

made_up.scored(400).drop("p").rename({"y": "income_gt_50k"}).write_parquet("adult.parquet")
made_up_networks.resnet()
made_up_networks.waterbirds(60)
made_up_networks.bert("distilbert/distilbert-base-uncased")
made_up_networks.pairs().write_parquet("pairs.parquet")
Path("recipe.toml").write_text(
    'method = "group-dro"\nattributes = "place"\nepochs = 30\n\n[options]\nadjustment = 2\n'
)

frame = made_up.scored(200).select("y", "income", "hours", place="sex")
dataset = torch.utils.data.TensorDataset(torch.tensor(frame["income", "hours"].rows()))
module = torch.nn.Linear(2, 2)
