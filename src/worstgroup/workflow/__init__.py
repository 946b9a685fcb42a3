"""The jobs that users ask for: split, fit candidates, select, judge, save."""
