"""Choosing among candidates: the rules, the threshold shift and the contest."""
