"""One Serve deployment for each stage: its resources and health, around plain work."""
