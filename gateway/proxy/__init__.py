"""The proxy: one decision path for whole and streamed replies. See docs/architecture.md."""
