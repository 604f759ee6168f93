"""Small, complete programs. `python -m examples.NAME` enqueues, and cron does the work."""
