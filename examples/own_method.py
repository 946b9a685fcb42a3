"""A repair method of your own, checked against the contract and compared with MARLA."""

import numpy as np
from sklearn.datasets import make_classification

import worstgroup as wg

# Even out the classes, and lean towards the rows that the model finds hard.
focal = wg.methods.FromWeights(
    lambda held: (2 - held.true_class_probability) / np.bincount(held.labels)[held.labels], "focal"
)
wg.methods.check_method(focal)
X, y = make_classification(6000, weights=[0.9], class_sep=0.6, random_state=0)
print(wg.compare(X, y, attributes=X[:, 0] > 0, methods=[focal, "marla"], knowledge=["none"]))
