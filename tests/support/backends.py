"""Who is connected to a server."""


def backends(server, where="true", *params):
    """The pids of the ordinary roles' connections."""
    query = f"select pid from pg_stat_activity where usename <> 'postgres' and {where}"
    return [pid for (pid,) in server.sql(query, params or None)]


def waiting_for_locks(server):
    return backends(server, "wait_event_type = 'Lock'")
