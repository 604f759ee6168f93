-- What people and programs do to items and queues by hand. Unlike a worker, these wait for locks.

-- Tells the queue's workers to check their leases and its pause now.
create function aioqueue.alert(queue text) returns void
language sql as $$ select pg_notify('aioqueue', '! ! ' || queue) $$;

-- Cancels items and all that waits for them. A running item is only flagged, so it holds its
-- key until its handler has stopped. Returns how many of `ids` it cancelled.
create function aioqueue.cancel_items(queue_ text, ids bigint[]) returns integer
language plpgsql /* pinned */ as $$
declare
    running bigint[];
    waiting bigint[];
    failed bigint[];
begin
    select array_agg(id) filter (where held), array_agg(id) filter (where not held)
    into running, waiting
    from (
        select id, held from aioqueue.unfinished
        where id = any(ids) and queue || '' = queue_ order by id for update
    ) _;
    with changed as (
        update aioqueue.finished set state = 'cancelled', expires_at = now() + '1 day'
        where id = any(ids) and queue || '' = queue_ and state || '' = 'failed'
        returning id, key
    ), freed as (
        insert into aioqueue.wakes (at, queue, keys)
        select now(), queue_, array[key] from changed where key is not null
    )
    select array_agg(id) into failed from changed;

    ids := coalesce(running || waiting || failed, '{}');
    perform aioqueue.cancel_children(ids);
    update aioqueue.items set cancelled = true where id = any(running);
    perform aioqueue.drop_cancelled(queue_, waiting), aioqueue.alert(queue_);
    return cardinality(ids);
end
$$;

-- Cancels every descendant of `parents`, a generation at a time.
create function aioqueue.cancel_children(parents bigint[]) returns void
language plpgsql as $$
declare
    family record;
    children bigint[];
begin
    while cardinality(parents) > 0 loop
        children := '{}';
        for family in
            select queue, array_agg(child) as ids from aioqueue.edges
            where parent = any(parents) group by queue
        loop
            children := children || aioqueue.drop_cancelled(family.queue, family.ids);
        end loop;
        parents := children;
    end loop;
end
$$;

-- The ids of all of a queue's items, narrowed by whichever arguments are given.
-- Unlike a page, this reads the whole queue and so misses none.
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

-- Removes items in any state. What waits for an unfinished one is cancelled.
create function aioqueue.delete_items(queue_ text, ids_ bigint[], state_ text) returns integer
language plpgsql /* pinned */ as $$
declare
    ids bigint[] := aioqueue.choose(queue_, ids_, state_);
    removed integer;
begin
    perform aioqueue.cancel_children(ids);
    with gone as (
        delete from aioqueue.finished where id = any(ids) returning key, state
    ), freed as (
        insert into aioqueue.wakes (at, queue, keys)
        select now(), queue_, array[key] from gone where key is not null and state = 'failed'
    )
    select count(*) into removed from gone;
    perform aioqueue.alert(queue_);
    return removed + cardinality(aioqueue.leave(queue_, ids, 'cancelled', 0));
end
$$;

create function aioqueue.create_queue(queue_ text) returns void
language sql as $$ insert into aioqueue.queues (name) values (queue_) on conflict do nothing $$;

create function aioqueue.delete_queue(queue_ text) returns void
language plpgsql /* pinned */ as $$
begin
    perform aioqueue.delete_items(queue_, null, null);
    delete from aioqueue.queues where name = queue_;
    delete from aioqueue.fronts where queue = queue_;
    -- An item that committed meanwhile still needs its wake.
    delete from aioqueue.wakes where queue = queue_
        and not exists (select from aioqueue.items where queue = queue_ and blocked);
end
$$;

-- Makes running and delayed items claimable now. A worker that holds one loses it.
create function aioqueue.release_items(queue_ text, ids_ bigint[], state_ text) returns integer
language plpgsql /* pinned */ as $$
declare
    ids bigint[] := aioqueue.choose(queue_, ids_, state_);
    released integer;
    earliest timestamptz;
begin
    with changed as (
        update aioqueue.items set
            progress = aioqueue.progress(queue, id, claim, progress),
            leased_until = null, claim = -1, run_at = least(run_at, now())
        where id = any(ids) and (leased_until is not null or run_at > now())
        returning key, blocked, run_at
    ), woken as (
        insert into aioqueue.wakes (at, queue, keys)
        select now(), queue_, array[key] from changed where key is not null and blocked
    )
    select count(*), min(run_at) into released, earliest from changed;
    perform aioqueue.alert(queue_), aioqueue.announce(queue_, coalesce(earliest, now()));
    return released;
end
$$;

-- Failed items return with their ids, so they lead their keys and their children still wait.
create function aioqueue.retry_failed(queue_ text, ids_ bigint[]) returns integer
language plpgsql /* pinned */ as $$
declare
    ids bigint[] := aioqueue.choose(queue_, ids_, 'failed');
    retried integer;
begin
    with revived as (
        delete from aioqueue.finished where id = any(ids) and state || '' = 'failed' returning *
    ), inserted as (
        insert into aioqueue.items
            (id, queue, priority, run_at, created_at, data, key, blocked, progress, metadata)
        select id, queue, priority, now(), created_at, data, key,
            key is not null, progress, metadata
        from revived
    ), woken as (
        insert into aioqueue.wakes (at, queue, keys)
        select now(), queue_, array[key] from revived where key is not null
    )
    select count(*) into retried from revived;
    perform aioqueue.announce(queue_, now());
    return retried;
end
$$;

-- Deletes, releases, delays or renews items, and says of each whether it did. It skips those
-- that have been claimed again since, and those that are locked unless told to `wait`.
create function aioqueue.handle_items(
    queue_ text, action text, seconds float8, key_limit integer, ids bigint[], claims bigint[],
    wait boolean
) returns boolean[]
language plpgsql /* pinned */ as $$
declare
    handled boolean[];
    keyed boolean;
    o aioqueue.outcome;
    due timestamptz;
begin
    if wait then
        -- Items that are looked up after they finished carry no claim.
        if action = 'delete' and claims[1] is null then
            return array[aioqueue.delete_items(queue_, ids, null) > 0];
        end if;
        perform from aioqueue.items where id = ids[1] and claim = claims[1] for update;
    end if;
    select array_agg(i.id is not null), array_agg(i.id) filter (where i.id is not null),
        bool_or(i.key is not null)
    into handled, ids, keyed
    from unnest(ids, claims) asked (id, claim) left join lateral (
        select id, key from aioqueue.items
        where id = asked.id and claim = asked.claim and queue || '' = queue_
            and (action <> 'renew' or leased_until is not null and not cancelled)
        for update skip locked
    ) i on true;

    if ids is null then
        return handled;
    elsif action = 'renew' then
        update aioqueue.items set leased_until = clock_timestamp() + seconds * interval '1 second'
        where id = any(ids);
        return handled;
    elsif action = 'delete' then
        perform aioqueue.leave(queue_, ids, 'done', 0);
    else
        o.delay := seconds;
        foreach o.id in array ids loop
            due := least(due, aioqueue.apply(o, 0, key_limit));
        end loop;
    end if;
    if due is not null or keyed then
        perform aioqueue.announce(queue_, coalesce(due, now()));
    end if;
    return handled;
end
$$;

-- Null seconds is until further notice; zero resumes.
create function aioqueue.pause(queue_ text, seconds float8) returns void
language sql as $$
    insert into aioqueue.queues (name, paused_until)
    values (queue_, coalesce(now() + seconds * interval '1 second', 'infinity'))
    on conflict (name) do update set paused_until = excluded.paused_until;
    select aioqueue.alert(queue_);
$$;
