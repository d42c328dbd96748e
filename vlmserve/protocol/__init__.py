"""Wire types and the error, which client and server share. Only pydantic is imported."""
