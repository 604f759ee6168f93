-- What health checks and the dashboard read. Each does a bounded amount of work, however long
-- the queues are.

-- Every queue that holds items or has a row, by skipping through the indexes.
create function aioqueue.queue_names() returns setof text
language plpgsql stable as $$
begin
    return query
    with recursive due (name) as (
        select '' collate "C" union all
        select (select min(queue) from aioqueue.items where queue > name and not blocked)
        from due where name is not null
    ), waiting (name) as (
        select '' collate "C" union all
        select (select min(queue) from aioqueue.items where queue > name and blocked)
        from waiting where name is not null
    ), kept (name) as (
        select '' collate "C" union all
        select (select queue from aioqueue.finished where queue > name and id > 0
                order by queue, state limit 1)
        from kept where name is not null
    )
    select name from (
        table due union table waiting union table kept union select name from aioqueue.queues
    ) _ where name <> '';
end
$$;

-- `cut` names a state once for each index range in which counting stopped early.
create type aioqueue.tally as (
    name text, ready bigint, delayed bigint, running bigint, blocked bigint, failed bigint,
    lag float8, cut text[]
);

-- Counts up to `most` items in each of a queue's index ranges.
create function aioqueue.count_queue(queue_ text, most integer) returns aioqueue.tally
language plpgsql stable as $$
declare
    t aioqueue.tally;
    now_ timestamptz := statement_timestamp();
    -- These cost several probes each.
    most_blocked integer := greatest(most / 5, 50);
begin
    with ranges (ready, delayed, blocked, since, cut) as (
        select n, 0, 0, since, case when n = most then 'ready' end
        from aioqueue.priorities(queue_) p, lateral (
            select count(*), min(since) from (
                select least(run_at, late_since)
                from aioqueue.unfinished
                where queue = queue_ and priority = p and not blocked
                    and run_at <= now_ and not held
                order by run_at, id limit most
            ) _ (since)
        ) _ (n, since)
        union all
        select 0, n, 0, since, case when n = most then 'delayed' end
        from aioqueue.priorities(queue_) p, lateral (
            select count(*), min(since) from (
                select late_since from aioqueue.items
                where queue = queue_ and priority = p and not blocked and run_at > now_
                order by run_at, id limit most
            ) _ (since)
        ) _ (n, since)
        union all
        select count(*) filter (where free and due), count(*) filter (where free and not due),
            sum(n - free::integer)::bigint, min(since) filter (where free or queued),
            case when sum(n) < most_blocked then null when sum(n - free::integer) > 0 then 'blocked'
                when bool_or(due) then 'ready' when bool_or(free) then 'delayed' end
        from (
            -- Only the first of a key can be free.
            select count(*) as n, aioqueue.blocker(queue_, min(id), key) is null as free,
                (array_agg(run_at))[1] <= now_ as due,
                min(least(case when run_at <= now_ then run_at end, late_since)) as since,
                key is not null and (
                    select true from aioqueue.edges where child = min(i.id) limit 1
                ) is null as queued
            from (
                select id, key, run_at, late_since from aioqueue.items
                where queue between queue_ and queue_ and blocked
                order by queue, id limit most_blocked
            ) i
            group by key, case when key is null then id end
            offset 0
        ) _
    )
    select sum(ready), sum(delayed), coalesce(sum(blocked), 0),
        greatest(date_part('epoch', now_ - min(since)), 0), array_remove(array_agg(cut), null)
    into t.ready, t.delayed, t.blocked, t.lag, t.cut
    from ranges;

    select count(*) into t.failed from (
        select from aioqueue.finished
        where queue = queue_ and state between 'failed' and 'failed' and id > 0
        order by state, id limit most
    ) _;
    if t.failed = most then
        t.cut := t.cut || 'failed'::text;
    end if;
    t.name := queue_;
    t.running := cardinality(aioqueue.running(queue_, least(most, 1000)));
    return t;
end
$$;

-- Counts a little of every queue; then the long ranges share `budget` rows.
create function aioqueue.overview(budget integer)
returns table (
    name text, ready bigint, delayed bigint, running bigint, blocked bigint, failed bigint,
    lag float8, cut text[], paused boolean, paused_until timestamptz
)
language plpgsql stable /* pinned */ as $$
#variable_conflict use_column
declare
    glance aioqueue.tally[] := array(
        select aioqueue.count_queue(q, 50) from aioqueue.queue_names() q
    );
    share integer := (select budget / greatest(sum(cardinality(cut)), 1) from unnest(glance));
    t aioqueue.tally;
begin
    foreach t in array glance loop
        if t.cut <> '{}' and share > 50 then
            t := aioqueue.count_queue(t.name, share);
        end if;
        return query
        select t.*, until is not null, nullif(until, 'infinity') from (select (
            select paused_until from aioqueue.queues where name = t.name and paused_until > now()
        )) _ (until);
    end loop;
end
$$;

-- Those of the queues in which a failed item holds up later ones of its key.
create function aioqueue.held_up(names text[]) returns setof text
language plpgsql stable /* pinned */ as $$
begin
    return query
    select q from unnest(names) q where (
        select true from (
            select key from aioqueue.finished
            where queue = q and state = 'failed' and key is not null order by key limit 1000
        ) f
        where (select true from aioqueue.items i
               where i.queue = q and i.key = f.key and i.blocked::integer = 1 limit 1)
        limit 1
    );
end
$$;

-- The latest `most` runs of a kind or, with no kind, all that are live.
create function aioqueue.list_runs(kind_ text, most integer)
returns table (
    kind text, host text, pid integer, started_at timestamptz, seen_at timestamptz, ended boolean,
    live boolean, queues text
)
language plpgsql stable /* pinned */ as $$
#variable_conflict use_column
begin
    return query
    select r.* from unnest(array['work', 'cron', 'run']) kinds (name), lateral (
        select * from (
            select kind, host, pid, started_at, seen_at, ended,
                not ended and seen_at > now() - interval '20 seconds' as live, queues::text
            from aioqueue.runs
        ) _
        where kind = name and coalesce(kind = kind_, live) order by started_at desc limit most
    ) r
    where name = coalesce(kind_, name);
end
$$;

-- How many seconds ago the latest cron runs started, newest first, and since any was heard from.
create function aioqueue.cron_rhythm(most integer, out ages float8[], out silence float8)
language plpgsql stable /* pinned */ as $$
begin
    select coalesce(array_agg(date_part('epoch', now() - started_at)), '{}'),
        date_part('epoch', now() - max(seen_at))
    into ages, silence
    from (
        select started_at, seen_at from aioqueue.runs where kind = 'cron'
        order by started_at desc limit most
    ) _;
end
$$;

-- What the latest cron run to serve each of these queues said of it. Runs more than eight days
-- older than the last do not count.
create function aioqueue.served_by_cron(names text[]) returns table (name text, entry text)
language plpgsql stable /* pinned */ as $$
declare
    body text;
    allowance integer := 8000000;
begin
    for body in
        select queues::text from aioqueue.runs
        where kind = 'cron' and started_at > (
            select max(started_at) - interval '8 days' from aioqueue.runs where kind = 'cron'
        )
        order by started_at desc
    loop
        for name, entry in select * from json_each_text(body::json) where key = any(names) loop
            names := array_remove(names, name);
            return next;
        end loop;
        allowance := allowance - octet_length(body) - 500;
        exit when names = '{}' or allowance < 0;
    end loop;
end
$$;

-- What has kept vacuum from removing rows for longest, if for more than `patience` seconds.
-- Other roles' start times are hidden but their transaction ids are not, and an id is at least
-- as old as any row of `throughput` that was written after it.
create function aioqueue.vacuum_holder(patience float8) returns table (holder text, seconds float8)
language plpgsql stable /* pinned */ as $$
begin
    return query
    select who, date_part('epoch', now() - since) from (
        select who, behind, writes, coalesce(began, (
            select min(mark.at) + interval '10 seconds'
            from generate_series(0, 8) n, lateral (
                select at, xmin from aioqueue.throughput
                where at <= now() - (patience * 2 ^ n + 10) * interval '1 second'
                order by at desc limit 1
            ) mark
            where age(mark.xmin) <= behind
        )) as since
        from (
            select format('the transaction of backend %s (role %s)', pid, usename), xact_start,
                greatest(age(backend_xid), age(backend_xmin)), backend_xid is not null
            from pg_stat_activity
            where pid <> pg_backend_pid() and usename is not null
                and (datname = current_database() or datname is null or backend_xid is not null)
                and pid <> all(array(select pid from pg_stat_progress_vacuum))
            union all
            select format('prepared transaction %L', gid), prepared, age(transaction), true
            from pg_prepared_xacts
            union all
            select format('replication slot %s', slot_name), null, age(xmin), false
            from pg_replication_slots
        ) _ (who, began, behind, writes)
        where behind is not null
    ) _
    where since <= now() - patience * interval '1 second'
    order by behind desc, writes desc, since limit 1;
end
$$;

create function aioqueue.list_schedules()
returns table (
    name text, queue text, expression text, timezone text, next_at timestamptz, seen_at timestamptz
)
language sql stable as $$
    select name, queue, expression, timezone, next_at, seen_at from aioqueue.schedules
$$;

-- Outcomes in the last `steps` whole steps, numbered from 0 at `start`.
-- Steps with none are left out.
create function aioqueue.list_throughput(queue_ text, step integer, steps integer)
returns table (
    queue text, start timestamptz, places integer[],
    done bigint[], retried bigint[], failed bigint[]
)
language plpgsql stable /* pinned */ as $$
#variable_conflict use_column
declare
    stride interval := step * interval '1 second';
    end_ timestamptz := date_bin(stride, now(), 'epoch');
    start_ timestamptz := end_ - steps * stride;
begin
    return query
    select queue, start_, array_agg(place), array_agg(done), array_agg(retried), array_agg(failed)
    from (
        select queue, floor(date_part('epoch', at - start_) / step)::integer,
            sum(done)::bigint, sum(retried)::bigint, sum(failed)::bigint
        from aioqueue.throughput
        where at >= start_ and at < end_ and (queue_ is null or queue = queue_)
        group by 1, 2
    ) _ (queue, place, done, retried, failed)
    group by queue;
end
$$;

-- Groups the newest failed items by their error's first line. The queues share `budget` items.
create function aioqueue.list_failures(queue_ text, budget integer)
returns table (queue text, summary text, ids bigint[], last_failed_at timestamptz, capped boolean)
language plpgsql stable /* pinned */ as $$
#variable_conflict use_column
declare
    names text[] := case when queue_ is not null then array[queue_] else array(
        select q from aioqueue.queue_names() q
        where (select true from aioqueue.finished
               where queue = q and state between 'failed' and 'failed' and id > 0
               order by state, id limit 1)
    ) end;
    most integer := greatest(budget / greatest(cardinality(names), 1), 10);
begin
    return query
    select q, g.* from unnest(names) q, lateral (
        select line, array_agg(id), max(finished_at), sum(count(*)) over () = most
        from (
            select id, finished_at,
                split_part(substr(coalesce(error, ''), 1, 300), E'\n', 1) as line
            from aioqueue.finished
            where queue = q and state between 'failed' and 'failed' and id > 0
            order by state desc, id desc limit most
        ) _
        group by line
    ) g;
end
$$;
