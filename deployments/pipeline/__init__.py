"""A job's way through the stages (`chain`), and all that wraps it."""
