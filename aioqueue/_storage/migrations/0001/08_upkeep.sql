-- Removes lease rows whose claim has ended. A lapsed one stays: it holds the item's progress.
create function aioqueue.prune_leases(queue_ text) returns void
language plpgsql as $$
begin
    delete from aioqueue.leases where ctid = any(array(
        select l.ctid from aioqueue.leases l
        where l.queue = queue_ and (
            select i.claim = l.claim and i.leased_until is not null
            from aioqueue.items i where i.id = l.id
        ) is not true
        for update skip locked
    ));
end
$$;

-- Removes a bounded share of what has expired. True means that more may be left.
create function aioqueue.prune() returns boolean
language plpgsql /* pinned */ as $$
declare
    removed integer;
begin
    perform aioqueue.prune_leases(queue)
    from (select distinct queue from aioqueue.leases order by 1) _;
    delete from aioqueue.throughput where ctid = any(array(
        select ctid from aioqueue.throughput where at < now() - interval '6 hours'
        for update skip locked
    ));
    -- The latest runs of each kind stay, however old: they show that cron has stopped.
    -- A week of cron runs shows its nights and weekends.
    delete from aioqueue.runs where ctid = any(array(
        select old.ctid from (
            values ('cron', interval '8 days'), ('run', '1 day'), ('work', '1 day')
        ) kinds (name, kept), lateral (
            select ctid from aioqueue.runs
            where kind = name and seen_at < now() - kept and started_at < (
                select started_at from aioqueue.runs where kind = name
                order by started_at desc offset 100 limit 1
            )
            for update skip locked
        ) old
    ));
    delete from aioqueue.finished where ctid = any(array(
        select ctid from aioqueue.finished where expires_at <= now()
        order by expires_at limit 10000 for update skip locked
    ));
    get diagnostics removed = row_count;
    return removed = 10000;
end
$$;

-- Records that a run is alive, and its outcomes since the last time. Returns the server's time.
-- Null `queues` means no change.
create function aioqueue.heartbeat(
    id_ bigint, kind_ text, host_ text, pid_ integer, ended_ boolean, queues_ json, outcomes json
) returns float8
language plpgsql /* pinned */ as $$
begin
    -- These figures are not worth a wait for the disk.
    set local synchronous_commit = off;
    insert into aioqueue.runs as r (id, kind, host, pid, started_at, seen_at, ended, queues)
    values (id_, kind_, host_, pid_, now(), now(), ended_, coalesce(queues_, '{}'))
    on conflict (id) do update
    set seen_at = now(), ended = r.ended or ended_, queues = coalesce(queues_, r.queues);

    insert into aioqueue.throughput as t (at, queue, done, retried, failed)
    select date_bin('10 seconds', now(), 'epoch'), queue, done, retried, failed
    from json_to_recordset(outcomes) o (queue text, done bigint, retried bigint, failed bigint)
    order by queue
    on conflict (at, queue) do update set done = t.done + excluded.done,
        retried = t.retried + excluded.retried, failed = t.failed + excluded.failed;
    return date_part('epoch', now());
end
$$;

-- If the schedule last ticked at `seen`, moves it on and enqueues `data`, in one step: of many
-- processes exactly one succeeds. Null `data` only registers it and records its next tick.
create function aioqueue.tick(
    name_ text, queue_ text, expression_ text, timezone_ text, seen timestamptz,
    next_ timestamptz, data text, out ticked timestamptz, out now_ timestamptz
)
language plpgsql as $$
begin
    now_ := clock_timestamp();
    insert into aioqueue.schedules as s (name, queue, expression, timezone, ticked_at, seen_at)
    values (name_, queue_, expression_, timezone_, now_, now_)
    on conflict (name) do update
    set queue = queue_, expression = expression_, timezone = timezone_, seen_at = now_
    returning ticked_at into ticked;
    if ticked = seen then
        if data is not null and now_ >= next_ then
            perform aioqueue.create_items(queue_, array[data]);
            ticked := now_;
        end if;
        update aioqueue.schedules set ticked_at = ticked, next_at = next_ where name = name_;
    end if;
end
$$;

-- Moves the id sequence up to `first`, unless it has been moved before or this role only looks.
create function aioqueue.raise_ids(first bigint) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtextextended('aioqueue', 0));
    perform setval('aioqueue.item_ids', first) from aioqueue.item_ids where last_value >> 40 = 0;
exception
    when read_only_sql_transaction then null;
    when insufficient_privilege then
        if has_table_privilege('aioqueue.items', 'insert') then
            raise insufficient_privilege using message = 'a further database needs ids of its own: '
                'grant update on the sequence item_ids, or connect once as the schema''s owner';
        end if;
end
$$;
