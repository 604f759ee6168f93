"""The options that an address may hold, and what becomes of each."""

EXAMPLE = "postgresql://user:password@host:5432/database"
ESCAPING = "percent-encode @ / ? # % in the user, password and database (@ is %40, / is %2F)"

# The libpq options that have an effect here, and the variables that stand in for them.
VARIABLES = {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
} | {
    name: "PG" + name.replace("_", "").upper()
    for name in (
        *("host", "hostaddr", "port", "user", "password", "service", "options", "requiressl"),
        *("sslmode", "sslrootcert", "target_session_attrs", "channel_binding", "gssencmode"),
        *("require_auth", "requirepeer", "sslcrldir", "sslcertmode", "sslsni"),
    )
}
SYNONYMS = {
    "database": "dbname",
    "timeout": "connect_timeout",
    "prepared_statement_cache_size": "statement_cache_size",
}
# asyncpg takes these only inside a URL.
FORWARDED = {
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "passfile", "krbsrvname", "gsslib"),
}
# Security options that asyncpg lacks, with the values that demand nothing of it.
UNSUPPORTED = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
# Tuning for other clients: libpq, SQLAlchemy, Prisma, Supabase.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "sslcompression", "load_balance_hosts"),
    *("gssdelegation", "max_protocol_version", "async_fallback", "prepare_threshold"),
    *("schema", "connection_limit", "pool_timeout", "socket_timeout", "supa"),
}
KNOWN = {
    *(*VARIABLES, *SYNONYMS, *FORWARDED, *_IGNORED),
    *("ssl", "pgbouncer", "statement_cache_size", "fallback_application_name"),
}
