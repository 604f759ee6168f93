-- One reply to a worker. The item arrays run parallel, in starting order.
-- `status` is more, drained, due, throttled or paused. `wait` is the time until the first item may
-- start or, when throttled, until it is worth asking again.
create type aioqueue.batch as (
    status text, wait float8, ids bigint[], data text[], created float8[], details text[],
    bytes bigint, cursor_at float8[], cursor_id bigint[], at_front boolean
);

-- A worker's place in each priority, highest first. Claims start there, past the dead and
-- running rows, which vacuum cannot remove while any old transaction is open.
create function aioqueue.cursors(cursor_at float8[], cursor_id bigint[])
returns table (priority smallint, at timestamptz, id bigint)
language sql immutable as $$
    select (5 - n)::smallint, to_timestamp(cursor_at[n]), cursor_id[n] from generate_series(1, 9) n
$$;

-- A lapsed lease counts as a crash up to the second, when the item becomes a suspect. From
-- then on only `accuse` counts, so an item that was merely held is never failed.
create function aioqueue.crashes(crashes smallint, leased_until timestamptz) returns integer
language sql immutable as $$
    select crashes + (leased_until is not null and crashes < 2)::integer
$$;

-- The latest progress of a leased item.
create function aioqueue.progress(queue_ text, id_ bigint, claim_ bigint, stored text) returns text
language sql stable as $$
    select coalesce((
        select progress from aioqueue.leases where queue = queue_ and id = id_ and claim = claim_
    ), stored)
$$;

-- Books `starts` evenly spaced starts, and returns the seconds until the first.
create function aioqueue.reserve(queue_ text, starts integer, spacing_ float8) returns float8
language sql as $$
    insert into aioqueue.queues as q (name, next_start, spacing)
    values (queue_, clock_timestamp() + starts * spacing_ * interval '1 second', spacing_)
    on conflict (name) do update set
        spacing = spacing_,
        -- A booking made under another limit is scaled to this one.
        next_start = excluded.next_start + greatest(
            (q.next_start - excluded.next_start + starts * spacing_ * interval '1 second')
            * (spacing_ / q.spacing), '0')
    returning date_part('epoch', next_start - clock_timestamp()) - starts * spacing_
$$;

-- Claims up to `want` items or about 8 MiB. With `want` 0 it only says whether any is due.
-- Items put off at or after `since` are left alone. `slots` and `spacing` are the limits across
-- processes; under them a batch worker takes one batch, of `batch_size`, at a time.
-- Large claims on a backlog take turns and move its front; with `follow` they start there.
create function aioqueue.claim(
    queue_ text, token bigint, want integer, seconds float8, key_limit integer,
    cursor_at float8[], cursor_id bigint[], since float8, slots integer, spacing_ float8,
    batch_size integer, rewind timestamptz, follow boolean
) returns aioqueue.batch
language plpgsql /* pinned */ as $$
declare
    b aioqueue.batch;
    now_ timestamptz := clock_timestamp();
    room integer := want;
    wakes boolean;
    paused boolean;
    opened record;
    front record;
    rewind_id bigint := 0;
    places tid[];
    priorities smallint[];
    times timestamptz[];
    doomed bigint[];
    until_ timestamptz;
    n integer;
begin
    select (select paused_until > now_ from aioqueue.queues where name = queue_),
        exists (select from aioqueue.wakes where queue = queue_ and at <= now_)
    into paused, wakes;
    if paused then
        b.status := 'paused';
        return b;
    end if;

    if wakes or follow is not null or slots is not null or spacing_ is not null then
        -- Every statement after this one sees all that the lock's last holder did.
        perform pg_advisory_xact_lock(hashtextextended('aioqueue.' || queue_, 0));
        if wakes then
            opened := aioqueue.admit(queue_, key_limit);
            b.status := case when opened.more then 'more' end;
            rewind_id := case when rewind is null then opened.first_id else 0 end;
            rewind := least(rewind, opened.first_at);
            if opened.admitted > want then
                perform aioqueue.announce(queue_, opened.first_at);
            end if;
        end if;
        if slots is not null then
            perform aioqueue.prune_leases(queue_);
            select slots - case when batch_size > 1 then count(distinct claim) else count(*) end
            into n from aioqueue.leases l
            where queue = queue_ and until > statement_timestamp()
                and (select i.claim = l.claim and i.leased_until is not null
                     from aioqueue.items i where i.id = l.id);
            room := least(room, case when batch_size > 1 then least(n, 1) * batch_size else n end);
            b.wait := 0.1;
        end if;
        if spacing_ is not null and room > 0 then
            -- Starts are booked at most 50 ms ahead.
            select coalesce(max(greatest(date_part('epoch', next_start - clock_timestamp()), 0)
                * spacing_ / spacing), 0)
            into b.wait from aioqueue.queues where name = queue_;
            room := least(room, greatest(ceil((0.05 - b.wait) / spacing_ / batch_size), 0)
                * batch_size);
            b.wait := b.wait - 0.03;
        end if;
        now_ := clock_timestamp();
    end if;

    if want = 0 then
        -- Locking a row here would make other workers skip it.
        b.status := case when exists (
            select from aioqueue.poll(array[queue_], since) p where p.id is not null and p.wait <= 0
        ) then 'due' else coalesce(b.status, 'drained') end;
        return b;
    end if;

    if rewind is not null then
        for p in 1..9 loop
            if (to_timestamp(cursor_at[p]), cursor_id[p]) >= (rewind, rewind_id) then
                cursor_at[p] := date_part('epoch', rewind);
                cursor_id[p] := rewind_id - 1;
            end if;
        end loop;
    elsif follow then
        for front in select 5 - priority as p, at, id from aioqueue.fronts where queue = queue_ loop
            if (front.at, front.id) > (cursor_at[front.p], cursor_id[front.p]) then
                cursor_at[front.p] := front.at;
                cursor_id[front.p] := front.id;
            end if;
        end loop;
    end if;

    loop
        select array_agg(place), array_agg(id), array_agg(data) filter (where room > 0),
            array_agg(date_part('epoch', created_at)), array_agg(details), sum(size),
            array_agg(priority), array_agg(run_at), array_agg(id) filter (where cancelled)
        into places, b.ids, b.data, b.created, b.details, b.bytes, priorities, times, doomed
        from (
            select *, sum(size) over (rows unbounded preceding) - size as bytes_before
            from (
                select item.*
                from aioqueue.cursors(cursor_at, cursor_id) c, lateral (
                    select place, id, data, created_at, priority, run_at, cancelled,
                        octet_length(data) as size,
                        -- A claim on an item with no history carries nothing more.
                        case when claim <> 0 or priority <> 0 or key is not null
                            or coalesce(metadata, progress, error) is not null
                        then json_build_object(
                            'attempt', attempt, 'priority', priority, 'key', key, 'error', error,
                            'crashes', aioqueue.crashes(crashes, leased_until),
                            'cutoffs', cutoffs, 'requeues', requeues, 'metadata', metadata,
                            'progress', case when leased_until is null then progress
                                else aioqueue.progress(queue, id, claim, progress) end
                        )::text end as details
                    from aioqueue.unfinished i
                    where queue = queue_ and priority = c.priority and not blocked
                        and (run_at, id) > (c.at, c.id) and run_at <= now_ and not held
                        and (deferred_at >= to_timestamp(since)) is not true
                    order by run_at, id
                    for update skip locked
                ) item
                limit greatest(room, 1)
            ) _
        ) _
        where bytes_before < 8388608;
        exit when doomed is null;
        -- Cancelled while their worker was dying.
        perform aioqueue.drop_cancelled(queue_, doomed);
        b.status := 'more';
    end loop;

    n := coalesce(cardinality(places), 0);
    if n > 0 and room <= 0 then
        b.status := 'throttled';
        b.ids := null;
    else
        b.status := coalesce(b.status,
            case when n >= greatest(room, 1) or b.bytes >= 8388608 then 'more' else 'drained' end);
        b.wait := null;
    end if;

    if b.ids is not null then
        until_ := now_ + seconds * interval '1 second';
        -- These addresses hold: the rows are locked, and this statement has a new snapshot.
        update aioqueue.items set
            claim = token,
            leased_until = until_,
            crashes = aioqueue.crashes(crashes, leased_until),
            progress = case when leased_until is null then progress
                else aioqueue.progress(queue, id, claim, progress) end,
            unique_key = null
        where ctid = any(places);
        if slots is not null then
            insert into aioqueue.leases (queue, id, claim, until)
            select queue_, unnest(b.ids), token, until_;
        end if;
        if spacing_ is not null then
            b.wait := aioqueue.reserve(queue_, n, spacing_);
        end if;
        if follow is not null then
            insert into aioqueue.fronts as f
            values (queue_, priorities[n], date_part('epoch', times[n]), b.ids[n])
            on conflict (queue, priority) do update set at = excluded.at, id = excluded.id
            where (excluded.at, excluded.id) > (f.at, f.id);
            b.at_front := found;
        end if;
        while n > 0 loop
            cursor_at[5 - priorities[n]] := date_part('epoch', times[n]);
            cursor_id[5 - priorities[n]] := b.ids[n];
            n := array_position(priorities, priorities[n]) - 1;
        end loop;
    end if;
    b.cursor_at := cursor_at;
    b.cursor_id := cursor_id;
    return b;
end
$$;

-- One round trip: write outcomes, then claim (unless `want` is null). It commits before it
-- replies, so a worker that has stopped reading its socket holds no locks.
create procedure aioqueue.exchange(
    queue text, seconds float8, key_limit integer, keep float8, since float8, slots integer,
    spacing float8, batch_size integer, cursor_at float8[], cursor_id bigint[], follow boolean,
    want integer, token bigint,
    firsts bigint[], lasts bigint[], claims bigint[], results jsonb, others json,
    -- The fields of a batch, spelled out: a driver would have to look a composite type up.
    inout status text = null, inout wait float8 = null, inout new_ids bigint[] = null,
    inout data text[] = null, inout created float8[] = null, inout details text[] = null,
    inout bytes bigint = null, inout next_at float8[] = null, inout next_id bigint[] = null,
    inout at_front boolean = null, inout missed bigint[] = null, inout busy bigint[] = null
)
language plpgsql as $$
declare
    earliest timestamptz;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        commit;
        set transaction isolation level read committed;
    end if;
    if firsts is not null or others is not null then
        select * into missed, busy, earliest
        from aioqueue.settle(queue, firsts, lasts, claims, results, others, keep, key_limit);
    end if;
    if want is not null then
        select *
        into status, wait, new_ids, data, created, details, bytes, next_at, next_id, at_front
        from aioqueue.claim(queue, token, want, seconds, key_limit, cursor_at, cursor_id,
            since, slots, spacing, batch_size, earliest, follow);
    end if;
    commit;
end
$$;

-- Releases what a claim took if its reply was lost. Such items lie close to the head.
create function aioqueue.recover(queue_ text, token bigint) returns void
language plpgsql /* pinned */ as $$
begin
    update aioqueue.items set leased_until = null where id = any(array(
        select id from aioqueue.items where claim = token and id = any(array(
            select near.id from generate_series(-4, 4) p, lateral (
                select id, claim from aioqueue.items
                where queue = queue_ and priority = p and not blocked and run_at <= now()
                order by run_at, id limit 50000
            ) near where near.claim = token
        ))
        for update skip locked
    ));
end
$$;

-- The poll: scans from the head for the first unheld item of each priority (a null priority
-- is a wake). `wait` is the time until it is due. This finds all that cursors and hints miss.
-- The last row has only a `wait`: the time that the scan took.
create function aioqueue.poll(queues text[], since float8)
returns table (queue text, priority integer, at float8, id bigint, wait float8)
language plpgsql stable /* pinned */ as $$
#variable_conflict use_column
declare
    began timestamptz := clock_timestamp();
begin
    return query
    select name, first.priority, date_part('epoch', first.at), first.id,
        date_part('epoch', greatest(first.at, (
            select least(paused_until, now() + '1 day') from aioqueue.queues q
            where q.name = asked.name and paused_until > now()
        ))) - date_part('epoch', clock_timestamp())
    from unnest(queues) asked (name), lateral (
        select p, item.run_at, item.id
        from generate_series(-4, 4) p, lateral (
            select run_at, id from aioqueue.unfinished
            where queue = name and priority = p and not blocked and not held
                and (deferred_at >= to_timestamp(since)) is not true
            order by run_at, id limit 1
        ) item
        -- One probe is enough for a queue with nothing in it.
        where (select true from aioqueue.items where queue = name and not blocked
               order by priority desc, run_at desc limit 1)
        union all
        (select null, at, null from aioqueue.wakes where queue = name order by at limit 1)
    ) first (priority, at, id);
    wait := date_part('epoch', clock_timestamp() - began);
    return next;
end
$$;
