"""One small program a system, each run in that system's own environment."""
