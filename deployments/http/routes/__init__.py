"""The routes, each a thin translation onto the pipeline."""
