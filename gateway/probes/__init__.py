"""Small trained models: how they read text, their file format, and running them."""
