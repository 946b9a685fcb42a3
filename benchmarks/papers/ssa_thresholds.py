"""When do SSA's adaptive thresholds help? Its attribute predictor, in several forms, on celeba.

The paper's predictor is a network that learns from augmented copies of the rows that it is sure of.
Here the features are frozen, so a copy is a row with noise added. No test row is read.
"""

from itertools import product

import numpy as np
import torch
from cases import stored_case
from torch import nn
from torch.nn.functional import cross_entropy

from papers.study import word
from worstgroup.methods.ssa.pseudo_labels import accept

STEPS, BATCH, UNLABELLED_BATCH, REFRESH = 600, 64, 192, 50
# Each has a hidden width, the noise's deviation in units of each feature's own, and whether the
# accepted rows' losses are averaged over the whole pool, and not over those rows.
PREDICTORS = {
    "linear, loss averaged over the pool": (0, 0, True),
    "linear": (0, 0, False),
    "linear, noise": (0, 1, False),
    "hidden layer, noise": (128, 1, False),
}
KINDS = ("none", "fixed", "adaptive")


def self_trained(rows, labelled, pool, predictor, kind):
    features, classes, values = rows
    width, noise, is_over_pool = PREDICTORS[predictor]
    hidden = [nn.Linear(features.shape[1], width), nn.ReLU()] if width else []
    network = nn.Sequential(*hidden, nn.Linear(width or features.shape[1], 2))
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, weight_decay=0.01)
    counts = np.bincount((2 * classes + values)[labelled], minlength=4)
    shares = torch.ones(len(labelled), dtype=torch.float64)
    noises = noise * torch.randn(4096, features.shape[1])  # drawn once, since that is the slow part

    def loss(numbers, targets):
        copies = features[numbers] + noises[torch.randint(len(noises), (len(numbers),))]
        return cross_entropy(network(copies), torch.as_tensor(targets))

    taken, guesses = pool[:0], pool[:0]
    for step in range(STEPS):
        if kind != "none" and step and not step % REFRESH:
            with torch.no_grad():
                confidence, guesses = map(np.asarray, network(features).softmax(1)[pool].max(1))
            is_taken = accept(2 * classes[pool] + guesses, confidence, counts, kind).accepted
            taken, guesses = pool[is_taken], guesses[is_taken]
        some = labelled[torch.multinomial(shares, BATCH, replacement=True)]
        total = loss(some, values[some])
        if len(taken):
            places = torch.randint(len(taken), (UNLABELLED_BATCH,)).numpy()
            total = total + (len(taken) / len(pool)) ** is_over_pool * loss(
                taken[places], guesses[places]
            )
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    return network


def thresholds(study):
    whole = stored_case(study.data, "celeba")
    case = whole.take(np.flatnonzero(whole.is_held_out))
    features = torch.tensor((case.features - case.features.mean(0)) / case.features.std(0))
    values = case.attributes[:, 0].rank("dense").to_numpy().astype(int) - 1

    def trial(percent, predictor, kind, seed):
        """The predictor's accuracy in its worst group, on the rows that had no label."""
        torch.manual_seed(seed)
        rng, cells = np.random.default_rng(seed), 2 * case.labels + values
        by_group = (np.flatnonzero((case.split == "val") & (cells == each)) for each in range(4))
        drawn = [rng.permutation(own)[: round(len(own) * percent / 100)] for own in by_group]
        pool = np.setdiff1d(np.arange(len(cells)), labelled := np.concatenate(drawn))
        given = (features, case.labels, values), labelled, pool, predictor, kind
        hits = self_trained(*given)(features[pool]).argmax(1).numpy() == values[pool]
        return 100 * (np.bincount(cells[pool], hits) / np.bincount(cells[pool])).min()

    rows = []
    for predictor, percent in product(PREDICTORS, (5, 10)):
        asked = percent, predictor
        found = [study.over_seeds(f"thresholds {asked} {k}", trial, *asked, k) for k in KINDS]
        gain = found[2] - found[0]
        rows.append([predictor, f"{percent}%", *found, gain, word(gain, 7)])
    header = ["Predictor", "Labels", "No pseudo-labels", "Fixed", "Adaptive"]
    study.table("ssa-thresholds", [*header, "Gain of adaptive", "Reproduces 7"], rows)


PARTS = (thresholds,)
