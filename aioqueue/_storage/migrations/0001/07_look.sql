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

-- The ids of all of a queue's items, narrowed by whichever arguments are given.
create function aioqueue.choose(queue_ text, ids bigint[], state_ text) returns bigint[]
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
                and coalesce(state_ in ('ready', 'delayed', 'running'), true)
            union all
            select id from aioqueue.states
            where queue = queue_ and blocked and (state_ is null or state = state_)
                and coalesce(state_ in ('ready', 'delayed', 'blocked'), true)
            union all
            select aioqueue.page_finished(queue_, state_, 0, null)
        ) _ order by id
    );
end
$$;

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

-- Each `page_` function returns, in any order, ids that include the `most` lowest above `after`.
-- Ranges stand for equality here and in the counts: given `=`, the planner may take the order of
-- ids from the primary key, and read all the other queues' rows on the way.

create function aioqueue.page_finished(queue_ text, state_ text, after bigint, most integer)
returns setof bigint
language plpgsql stable as $$
begin
    return query
    select f.id from unnest(array['failed', 'done', 'cancelled']) s, lateral (
        select id from aioqueue.finished
        where queue = queue_ and (state, id) > (s, after) and state <= s and id > 0
            and (expires_at <= now()) is not true
        order by state, id limit most
    ) f
    where s = coalesce(state_, s);
end
$$;

-- Looks for unblocked items among the next `sample` rows of the whole table.
create function aioqueue.walk(
    queue_ text, low timestamptz, high timestamptz, held_too boolean, after bigint, most integer,
    sample bigint
) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select id from (
            select id, queue, blocked, run_at, held from aioqueue.unfinished
            where id > after order by id limit sample
        ) _
        where queue = queue_ and not blocked and run_at > low and run_at <= high
            and (held_too or not held)
        limit most
    );
end
$$;

-- No index holds a queue's unblocked items in order of id.
create function aioqueue.page_unblocked(queue_ text, state_ text, after bigint, most integer)
returns bigint[]
language plpgsql stable as $$
declare
    low timestamptz := case when state_ = 'delayed' then statement_timestamp() else '-infinity' end;
    high timestamptz := case when state_ = 'ready' then statement_timestamp() else 'infinity' end;
    sample bigint := most::bigint + 2000;
    ids bigint[] := aioqueue.walk(queue_, low, high, state_ is null, after, most, sample);
    bound bigint;
begin
    if cardinality(ids) = most then
        return ids;
    end if;
    -- Samples from both ends of each range give an id that the page cannot pass.
    select distinct id into bound from aioqueue.priorities(queue_) p, lateral (
        (select id, held from aioqueue.unfinished
         where queue = queue_ and priority = p and not blocked and run_at > low and run_at <= high
         order by run_at, id limit sample)
        union all
        (select id, held from aioqueue.unfinished
         where queue = queue_ and priority = p and not blocked and run_at > low and run_at <= high
         order by run_at desc, id desc limit sample)
    ) _
    where id > after and (state_ is null or not held) order by id offset most - 1 limit 1;
    if bound - after < 200000 then
        return aioqueue.walk(queue_, low, high, state_ is null, after, most, bound - after);
    end if;
    -- The claim index tests the bound by itself, so few rows are fetched.
    return array(
        select id from aioqueue.priorities(queue_) p, lateral (
            select id from aioqueue.unfinished
            where queue = queue_ and priority = p and not blocked
                and run_at > low and run_at <= high and (state_ is null or not held)
                and id > after and id <= coalesce(bound, 9223372036854775807)
            order by run_at, id
        ) _
        order by id limit most
    );
end
$$;

-- The state of an item outside the claim index takes several probes, so only a sample is asked.
create function aioqueue.page_blocked(queue_ text, state_ text, after bigint, most integer)
returns bigint[]
language plpgsql stable as $$
declare
    sample bigint := most::bigint + case when state_ = 'blocked' then 15000 else 500 end;
    ids bigint[] := array(
        select id from (
            select id, state from aioqueue.states
            where (queue, id) > (queue_, after) and queue <= queue_ and blocked
            order by queue, id limit sample
        ) _
        where state = state_ limit most
    );
begin
    if cardinality(ids) = most or not exists (
        select from aioqueue.items
        where (queue, id) > (queue_, after) and queue <= queue_ and blocked
        order by queue, id offset sample
    ) then
        return ids;
    elsif state_ = 'blocked' then
        return array(
            select id from (
                select id from (
                    select id, blocked, key = lag(key) over (order by key, blocked::integer, id)
                    from aioqueue.items where queue = queue_ and key is not null
                ) _ (id, blocked, follows)
                where blocked and follows
                union
                select (select id from aioqueue.items i
                        where i.queue = queue_ and i.key = f.key and blocked::integer = 1
                        order by blocked::integer, id limit 1)
                from aioqueue.finished f where queue = queue_ and state = 'failed' and key is not null
                union
                select child from aioqueue.unmet
                where child > after and (select queue = queue_ from aioqueue.items where id = child)
            ) _
            where id > after order by id limit most
        );
    end if;
    -- The others only wait to be admitted, so a wake points to each or to its key.
    return array(
        select id from aioqueue.states where id = any(array(
            select coalesce((
                select id from aioqueue.items i where i.queue = queue_ and i.key = w.key
                order by blocked::integer, id limit 1
            ), child)
            from (
                select distinct unnest(coalesce(keys, '{null}')) as key, child from aioqueue.wakes
                where queue = queue_
                    and (state_ = 'ready' or child is not null or at > statement_timestamp())
            ) w
        )) and id > after and blocked::integer = 1 and state = state_
        order by id limit most
    );
end
$$;

create function aioqueue.page(queue_ text, state_ text, after bigint, most integer) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select id from (
            select aioqueue.page_finished(queue_, state_, after, most)
            union all
            select unnest(aioqueue.page_unblocked(queue_, state_, after, most))
            where state_ is null or state_ in ('ready', 'delayed')
            union all
            select unnest(aioqueue.page_blocked(queue_, state_, after, most))
            where state_ in ('ready', 'delayed', 'blocked')
            union all
            (select id from aioqueue.items
             where state_ is null and (queue, id) > (queue_, after) and queue <= queue_ and blocked
             order by queue, id limit most)
            union all
            select unnest(aioqueue.running(queue_, 10000)) where state_ = 'running'
        ) _ (id)
        where id > after order by id limit most
    );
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
        aioqueue.clip(case when pg_column_size(data) > heaviest then '...' else data::text end, most),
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
        aioqueue.clip(case when pg_column_size(data) > heaviest then '...' else data::text end, most),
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
