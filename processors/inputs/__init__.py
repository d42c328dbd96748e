"""Callers' files, as upright RGB pages."""
