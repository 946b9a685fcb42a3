"""A log over time: each group's figure by period, its estimate, and the alarms on it."""
