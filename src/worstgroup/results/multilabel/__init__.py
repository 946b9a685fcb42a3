"""The results of a job on several labels: one result a label, and one report."""
