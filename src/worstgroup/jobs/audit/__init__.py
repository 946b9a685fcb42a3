"""The audit: its signature, and the rows that it judges."""
