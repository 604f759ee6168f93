-- Finds a page of a queue's items in order of id, without reading the whole queue.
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
                from aioqueue.finished f
                where queue = queue_ and state = 'failed' and key is not null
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
