"""Dialects read and render an API's payloads. They never decide."""
