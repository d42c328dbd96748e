"""A page's blocks, and their Markdown, tables and HTML."""
