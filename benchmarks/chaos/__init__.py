"""The chaos run: real processes under seeded faults, judged by a ledger kept outside the queue."""
