"""Networks with no classifier of their own: sentence encoders, zero-shot and prompted models."""
