"""Runs workers. `cron`, `run` and `working` are this one engine with different stop conditions.

A `Run` has a `Drain` for each queue and a `Site` for each database. In a drain, the `Feed` trades
outcomes for claims, and `Slots` runs each claim as an `Attempt`.
"""
