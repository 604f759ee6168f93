-- The only way out of `items`. Moves items to `finished` for `keep` seconds (null is for
-- ever), frees their keys and children, and returns the ids that it found.
-- Items are given as runs of ids, `firsts` to `lasts`: one index descent serves a whole run.
-- `claims` fences each run, and `results` maps ids to JSON texts.
create function aioqueue.leave(
    queue_ text, firsts bigint[], state_ text, keep float8, results jsonb default null,
    lasts bigint[] default null, claims bigint[] default null
) returns bigint[]
language plpgsql as $$
declare
    gone bigint[];
    waiting bigint[];
    low bigint;
    high bigint;
    announced integer;
    now_ timestamptz := clock_timestamp();
begin
    with removed as (
        -- In order of id, so that two of these cannot deadlock.
        delete from aioqueue.items i using (
            select unnest(firsts), unnest(coalesce(lasts, firsts)), unnest(claims) order by 1
        ) run (first, last, claim)
        where i.id between run.first and run.last and i.claim = coalesce(run.claim, i.claim)
        returning id, created_at, attempt, priority, data, key, error, progress, metadata, blocked
    ), kept as (
        insert into aioqueue.finished (
            id, created_at, finished_at, attempt, priority, queue, state, data, expires_at,
            result, key, error, progress, metadata
        )
        select id, created_at, now_, attempt, priority, queue_, state_, data,
            now_ + keep * interval '1 second', results ->> id::text, key,
            case when state_ <> 'done' then error end, progress, metadata
        from removed where keep is distinct from 0
    ), freed as (
        insert into aioqueue.wakes (at, queue, keys)
        select now_, queue_, array_agg(key) from removed where key is not null having count(*) > 0
    )
    select array_agg(id), array_agg(id) filter (where blocked), min(id), max(id)
    into gone, waiting, low, high
    from removed;

    if waiting is not null then
        delete from aioqueue.edges where ctid = any(array(
            select ctid from aioqueue.edges where child = any(waiting) for update skip locked
        ));
    end if;
    -- The range test spares a queue without children one probe for each item.
    if state_ <> 'failed' and exists (select from aioqueue.edges where parent between low and high)
    then
        with met as (
            delete from aioqueue.edges where parent = any(gone) and state_ = 'done'
            returning queue, child, false as recheck
        ), woken as (
            insert into aioqueue.wakes (at, queue, child, recheck)
            select now_, * from met union
            select now_, queue, child, true from aioqueue.edges
            where parent = any(gone) and state_ <> 'done'
            returning queue
        )
        select count(aioqueue.announce(queue, now())::text) into announced
        from (select distinct queue from woken) _;
    end if;
    return coalesce(gone, '{}');
end
$$;

-- Cancelled items stay visible for a day.
create function aioqueue.drop_cancelled(queue_ text, ids bigint[]) returns bigint[]
language sql as $$
    select aioqueue.leave(queue_, ids, 'cancelled', 86400)
$$;

-- What became of one claimed item. Null counters and texts stay as they are. All values are
-- absolute, so writing an outcome twice after a lost reply does no harm.
create type aioqueue.outcome as (
    id bigint, claim bigint, state text, delay float8, deferred boolean, attempt integer,
    crashes integer, cutoffs integer, requeues integer, error text, progress text, result text
);

-- Applies an outcome to an item that the caller has locked. Returns when it is due again.
create function aioqueue.apply(o aioqueue.outcome, keep float8, key_limit integer)
returns timestamptz
language plpgsql as $$
declare
    i record;
begin
    update aioqueue.items set
        leased_until = null,
        run_at = coalesce(clock_timestamp() + o.delay * interval '1 second', run_at),
        deferred_at = case when o.deferred then clock_timestamp() else deferred_at end,
        late_since = case when o.attempt > attempt then coalesce(late_since, run_at)
            when o.deferred and o.attempt is null then null else late_since end,
        attempt = coalesce(o.attempt, attempt),
        crashes = coalesce(o.crashes, crashes),
        cutoffs = coalesce(o.cutoffs, cutoffs),
        requeues = coalesce(o.requeues, requeues),
        error = coalesce(o.error, error),
        progress = coalesce(o.progress, progress),
        -- Where a key promises no order, an item that waits gives up its share of the key.
        blocked = blocked or coalesce(key is not null and key_limit > 1 and o.delay > 0, false)
    where id = o.id
    returning queue, key, run_at, blocked, cancelled into i;

    if o.state = 'done' then
        perform aioqueue.leave(
            i.queue, array[o.id], 'done', keep, jsonb_build_object(o.id, o.result));
    elsif i.cancelled then
        perform aioqueue.drop_cancelled(i.queue, array[o.id]);
    elsif o.state = 'failed' then
        perform aioqueue.leave(i.queue, array[o.id], 'failed', null);
    else
        if i.blocked and i.key is not null then
            insert into aioqueue.wakes (at, queue, keys)
            values (clock_timestamp(), i.queue, array[i.key]), (i.run_at, i.queue, array[i.key]);
        end if;
        return i.run_at;
    end if;
    return null;
end
$$;

-- Writes a worker's outcomes: plain successes in bulk, the others one by one.
-- `missed` are no longer the worker's. `busy` are locked, and must be sent again.
create function aioqueue.settle(
    queue_ text, firsts bigint[], lasts bigint[], claims bigint[], results jsonb, others json,
    keep float8, key_limit integer,
    out missed bigint[], out busy bigint[], out earliest timestamptz
)
language plpgsql /* pinned */ as $$
declare
    gone bigint[];
    o aioqueue.outcome;
begin
    if firsts is not null then
        gone := aioqueue.leave(queue_, firsts, 'done', keep, results, lasts, claims);
        if cardinality(gone) < (select sum(l - f + 1) from unnest(firsts, lasts) _ (f, l)) then
            missed := array(
                select generate_series(f, l) from unnest(firsts, lasts) _ (f, l)
                except select unnest(gone)
            );
        end if;
    end if;
    if others is null then
        return;
    end if;
    for o in select * from json_populate_recordset(null::aioqueue.outcome, others) loop
        perform from aioqueue.items where id = o.id and claim = o.claim for update skip locked;
        if found then
            earliest := least(earliest, aioqueue.apply(o, keep, key_limit));
        elsif exists (select from aioqueue.items where id = o.id and claim = o.claim) then
            busy := busy || o.id;
        else
            missed := missed || o.id;
            -- The handler may have completed the item itself, before it had a result.
            if keep > 0 then
                update aioqueue.finished set result = coalesce(o.result, 'null')
                where id = o.id and (state || '' = 'done' and result is null);
            end if;
        end if;
    end loop;
    if earliest is not null then
        perform aioqueue.announce(queue_, earliest);
    end if;
end
$$;

-- Finishes items inside a handler's transaction. False means that it must roll back; then
-- nothing has changed.
create function aioqueue.complete(queue text, ids bigint[], claims bigint[], keep float8)
returns boolean
language plpgsql /* pinned */ as $$
begin
    if cardinality(ids) > (select count(*) from (
        select from aioqueue.items i
        where i.id = any(ids) and ((i.id, i.claim) in (select unnest(ids), unnest(claims))) is true
            and not i.cancelled
        for update
    ) _) then
        return false;
    end if;
    perform aioqueue.leave(queue, ids, 'done', keep);
    return true;
end
$$;

-- Extends leases and stores progress. Returns the ids whose handlers must stop.
create function aioqueue.renew(
    queue_ text, ids bigint[], claims bigint[], progress_ text[], seconds float8
) returns bigint[]
language plpgsql /* pinned */ as $$
declare
    lost bigint[];
begin
    with asked as materialized (
        select *, (
            select i.cancelled from aioqueue.items i
            where i.id = a.id and i.claim = a.claim and i.leased_until is not null
        ) as cancelled
        from unnest(ids, claims, progress_) a (id, claim, progress)
    ), renewed as (
        insert into aioqueue.leases as l (queue, id, claim, until, progress)
        select queue_, id, claim, clock_timestamp() + seconds * interval '1 second', progress
        from asked where cancelled is not null
        on conflict (queue, id, claim) do update
        set until = excluded.until, progress = coalesce(excluded.progress, l.progress)
    )
    select array_agg(id) into lost from asked where cancelled is not false;
    return coalesce(lost, '{}');
end
$$;

-- Charges a suspect with a crash before it runs. Any outcome that follows clears the charge.
create function aioqueue.accuse(id_ bigint, claim_ bigint, crashes_ integer) returns boolean
language plpgsql /* pinned */ as $$
begin
    update aioqueue.items set crashes = crashes_ where id = id_ and claim = claim_;
    return found;
end
$$;
