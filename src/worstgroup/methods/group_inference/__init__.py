"""Groups inferred from features, logits and class labels, for when no attribute is known."""
