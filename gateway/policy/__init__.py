"""The policy file: its schema, loading it, and the decisions that follow from it."""
