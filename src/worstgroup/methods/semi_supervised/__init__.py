"""Class-imbalanced semi-supervised learning, behind `SemiSupervisedClassifier`."""
