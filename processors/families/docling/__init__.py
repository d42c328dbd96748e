"""granite-docling: pages in, DocTags out."""
