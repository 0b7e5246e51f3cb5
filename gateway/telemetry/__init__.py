"""The audit record, the log it goes to, and the metrics derived from it."""
