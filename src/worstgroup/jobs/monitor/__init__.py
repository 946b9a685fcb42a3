"""The monitor: its signature, the log that it reads, and its checks."""
