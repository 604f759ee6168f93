-- Edges whose parent has yet to succeed.
create view aioqueue.unmet as
select * from (
    select e.child, e.parent, coalesce(
        (select 'waiting' from aioqueue.items i where i.id = e.parent),
        (select f.state from aioqueue.finished f where f.id = e.parent),
        'done'
    ) as state
    from aioqueue.edges e
) _ where state <> 'done';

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

-- The ids of a queue's items, in order, narrowed by whichever arguments are given.
create function aioqueue.choose(
    queue_ text, ids bigint[], state_ text, after bigint default 0, most integer default null
) returns bigint[]
language plpgsql stable as $$
begin
    if ids is not null then
        return array(
            select id from aioqueue.states
            where id = any(ids) and queue || '' = queue_ and (state_ is null or state = state_)
            union all
            select id from aioqueue.finished
            where id = any(ids) and queue || '' = queue_ and (state_ is null or state = state_)
        );
    end if;
    return array(
        select id from (
            select id from aioqueue.states
            where queue = queue_ and not blocked and (state_ is null or state = state_)
            union all
            select id from aioqueue.states
            where queue = queue_ and blocked and (state_ is null or state = state_)
            union all
            select id from aioqueue.finished
            where queue = queue_ and (state_ is null or state = state_)
                and (expires_at <= now()) is not true
        ) _ where id > after order by id limit most
    );
end
$$;

create type aioqueue.item as (
    id bigint, queue text, data text, created_at timestamptz, attempt integer, error text,
    state text, priority smallint, key text, unique_key text, run_at timestamptz,
    finished_at timestamptz, waiting_for bigint, blocked_by bigint, progress text, result text,
    metadata text, claim bigint
);

create function aioqueue.get_items(ids bigint[]) returns setof aioqueue.item
language plpgsql stable /* pinned */ as $$
begin
    return query
    select id, queue, data::text, created_at, attempt, coalesce((
            select 'waits for item ' || parent || ', which failed' from aioqueue.unmet
            where i.blocked and child = i.id and state = 'failed' limit 1
        ), error), state, priority, key, unique_key, run_at, null::timestamptz,
        (select count(*) from aioqueue.unmet where i.blocked and child = i.id),
        case when blocked then aioqueue.blocker(queue, id, key) end,
        case when leased_until is null then progress
            else aioqueue.progress(queue, id, claim, progress) end,
        null::text, metadata, claim
    from aioqueue.states i where id = any(ids)
    union all
    select id, queue, data::text, created_at, attempt, error, state, priority, key, null, null,
        finished_at, 0, null, progress, result, metadata, null
    from aioqueue.finished where id = any(ids) and (expires_at <= now()) is not true
    order by 1;
end
$$;

create function aioqueue.list_items(queue_ text, state_ text, after bigint, most integer)
returns setof aioqueue.item
language plpgsql stable /* pinned */ as $$
begin
    return query select * from aioqueue.get_items(aioqueue.choose(queue_, null, state_, after, most));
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
