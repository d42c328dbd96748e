"""The HTTP interface. `api` puts it together."""
