"""Choosing among candidates: the rules, the limits and the threshold shift."""
