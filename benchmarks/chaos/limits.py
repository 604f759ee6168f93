"""What the workers promise, and the checker holds them to."""

LEASE = 3.0
GLOBAL_CONCURRENCY = 5
KEY_CONCURRENCY = 3
STARTS_A_SECOND = 50
PACED_CONCURRENCY = 2
