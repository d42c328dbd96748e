"""Every change to Ray. Each names what it relies on, and fails if that has changed."""
