-- Edges whose parent has yet to succeed.
create view aioqueue.unmet as select * from aioqueue.parents where state <> 'done';

-- Says what holds a blocked item back, or null if it only waits for a worker to admit it.
create function aioqueue.blocker(queue_ text, id_ bigint, key_ text) returns bigint
language plpgsql stable as $$
begin
    return coalesce(
        (select parent from aioqueue.unmet where child = id_ limit 1),
        (select id from aioqueue.finished
         where queue = queue_ and key = key_ and state = 'failed' limit 1),
        nullif((select id from aioqueue.items where queue = queue_ and key = key_
                order by blocked::integer, id limit 1), id_)
    );
end
$$;

-- Unfinished items with the state that users see.
create view aioqueue.states as
select i.*, case
    when held then 'running'
    when blocked and aioqueue.blocker(queue, id, key) is not null then 'blocked'
    when run_at > statement_timestamp() then 'delayed'
    else 'ready'
end as state
from aioqueue.unfinished i;

-- The priorities in which a queue has items that are not blocked.
create function aioqueue.priorities(queue_ text) returns setof smallint
language sql stable as $$
    with recursive used (p) as (
        select (-5)::smallint union all
        select (select priority from aioqueue.items where queue = queue_ and not blocked
                and priority > p order by priority limit 1)
        from used where p is not null
    )
    select p from used where p > -5
$$;

-- The ids of running items. Claims take from the head of each priority, so the search ends after
-- `stretch` items in a row that are not running. One that has since been overtaken by more than
-- that is found by its renewal.
create function aioqueue.running(queue_ text, stretch integer) returns bigint[]
language plpgsql stable as $$
declare
    ids bigint[] := array(
        select l.id from aioqueue.leases l
        where l.queue = queue_ and (select held from aioqueue.unfinished i where i.id = l.id)
    );
    more bigint[];
    p smallint;
    last_at timestamptz;
    last_id bigint;
begin
    for p in select aioqueue.priorities(queue_) loop
        last_at := '-infinity';
        last_id := 0;
        loop
            select array_agg(id) filter (where held), max(run_at), (array_agg(id))[stretch]
            into more, last_at, last_id
            from (
                select id, run_at, held from aioqueue.unfinished
                where queue = queue_ and priority = p and not blocked
                    and (run_at, id) > (last_at, last_id) and run_at <= statement_timestamp()
                order by run_at, id limit stretch
            ) _;
            ids := ids || more;
            exit when more is null or last_id is null;
        end loop;
    end loop;
    return array(select distinct unnest(ids));
end
$$;

create type aioqueue.item as (
    id bigint, queue text, data text, created_at timestamptz, attempt integer, error text,
    state text, priority smallint, key text, unique_key text, run_at timestamptz,
    finished_at timestamptz, waiting_for bigint, blocked_by bigint, progress text, result text,
    metadata text, claim bigint
);

-- At most `most` characters of a text, or all of it.
create function aioqueue.clip(body text, most integer) returns text
language sql immutable as $$
    select case when most is null then body
        when length(substr(body, 1, most + 1)) > most then substr(body, 1, most) || '...'
        else body end
$$;

-- With `most`, texts are clipped. A payload that takes more than `heaviest` bytes to store is
-- not read at all.
create function aioqueue.get_items(
    ids bigint[], most integer default null, heaviest integer default null
) returns setof aioqueue.item
language plpgsql stable /* pinned */ as $$
begin
    return query
    select id, queue,
        aioqueue.clip(case when pg_column_size(data) > heaviest then '...' else data end, most),
        created_at, attempt, coalesce((
            select 'waits for item ' || parent || ', which failed' from aioqueue.unmet
            where i.blocked and child = i.id and state = 'failed' limit 1
        ), error), state, priority, key, unique_key, run_at, null::timestamptz,
        (select count(*) from aioqueue.unmet where i.blocked and child = i.id),
        case when blocked then aioqueue.blocker(queue, id, key) end,
        aioqueue.clip(case when leased_until is null then progress
            else aioqueue.progress(queue, id, claim, progress) end, most),
        null::text, metadata, claim
    from aioqueue.states i where id = any(ids)
    union all
    select id, queue,
        aioqueue.clip(case when pg_column_size(data) > heaviest then '...' else data end, most),
        created_at, attempt, error, state, priority, key, null, null, finished_at, 0, null,
        aioqueue.clip(progress, most), aioqueue.clip(result, most), metadata, null
    from aioqueue.finished where id = any(ids) and (expires_at <= now()) is not true
    order by 1;
end
$$;

create function aioqueue.list_items(
    queue_ text, state_ text, after bigint, most integer, characters integer default null,
    heaviest integer default null
) returns setof aioqueue.item
language plpgsql stable /* pinned */ as $$
begin
    return query select * from aioqueue.get_items(
        aioqueue.page(queue_, state_, after, most), characters, heaviest);
end
$$;

create function aioqueue.number_of_items(queue_ text) returns bigint
language plpgsql stable /* pinned */ as $$
begin
    return (select count(*) from aioqueue.items where queue = queue_ and not blocked)
        + (select count(*) from aioqueue.items where queue = queue_ and blocked);
end
$$;

-- Whether an item has ended. One that `complete` finished has `patience` seconds to get its result.
create function aioqueue.is_final(id_ bigint, patience float8) returns boolean
language plpgsql stable /* pinned */ as $$
begin
    return not exists (select from aioqueue.items where id = id_) and not exists (
        select from aioqueue.finished
        where id = id_ and state || '' = 'done' and result is null
            and finished_at > now() - patience * interval '1 second'
    );
end
$$;
