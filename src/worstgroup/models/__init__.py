"""From a user's model to features, logits and its own decisions, with the check that they agree."""
