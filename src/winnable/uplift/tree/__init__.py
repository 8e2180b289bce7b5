"""One uplift tree that people can read."""
