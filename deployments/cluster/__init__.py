"""Ray around the stages: the private cluster, health, metrics and patches."""
