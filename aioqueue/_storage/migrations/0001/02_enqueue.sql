-- Tells workers "<due time> <seconds from now> <queue>". Only a hint: polling is the guarantee.
create function aioqueue.announce(queue text, at timestamptz) returns void
language sql as $$
    select pg_notify('aioqueue', date_part('epoch', at)::text || ' '
        || (date_part('epoch', at) - date_part('epoch', now()))::text || ' ' || queue)
$$;

-- Announces for those transactions that have ended, and returns those that are still open.
create function aioqueue.announce_ended(transactions bigint[], queues text[], dues bigint[])
returns bigint[]
language plpgsql as $$
declare
    still_open bigint[] := array(
        select t from unnest(transactions) t
        where not pg_visible_in_snapshot(t::text::xid8, pg_current_snapshot())
    );
begin
    perform aioqueue.announce(queue, to_timestamp(min(due) / 1e6))
    from unnest(transactions, queues, dues) _ (t, queue, due)
    where t <> all(still_open)
    group by queue, due / 1e6 > date_part('epoch', now());
    return still_open;
end
$$;

-- A parent that cannot be seen counts as done, but it may only be uncommitted. Inserting its id
-- tells the two apart, since that waits for the other transaction. The insert is then undone.
create function aioqueue.await_parents(parents bigint[]) returns void
language plpgsql set lock_timeout = '2s' as $$
declare
    unseen bigint[] := array(
        select unnest(parents) except select id from aioqueue.items where id = any(parents)
    );
begin
    if unseen <> '{}' then
        begin
            insert into aioqueue.items (id, queue, data) select unnest(unseen), '', '0' order by 1
            on conflict do nothing;
            raise no_data_found;
        exception
            when no_data_found or serialization_failure then null;
            when lock_not_available then raise invalid_parameter_value using message =
                'after= names an item that is not committed yet: use the same connection';
        end;
    end if;
end
$$;

-- Makes each child wait for each parent.
create function aioqueue.link(queue_ text, children bigint[], parents bigint[]) returns void
language plpgsql /* pinned */ as $$
declare
    newest bigint := currval('aioqueue.item_ids');
    unknown bigint := (
        select min(p) from unnest(parents) p where p > newest or p in (select unnest(children))
    );
begin
    -- The bits above the fortieth tell an app's servers apart.
    if exists (select from unnest(parents) p where p >> 40 <> newest >> 40) then
        raise invalid_parameter_value
            using message = 'after= names an item on another database server';
    elsif unknown is not null then
        raise invalid_parameter_value
            using message = format('after= names item %s, which never existed', unknown);
    end if;
    perform aioqueue.await_parents(parents);
    insert into aioqueue.edges (parent, child, queue)
    select p, c, queue_ from (select distinct unnest(children)) _ (c), lateral (
        select unnest(parents)
        except select unnest(array(select parent from aioqueue.edges where child = c))
    ) new (p);
    insert into aioqueue.wakes (at, queue, child, recheck)
    select clock_timestamp(), queue_, unnest(children), true;
end
$$;

-- A twin takes on its duplicate's parents. One of those may itself be waiting for the twin, so
-- where a new parent is or may become blocked, the twin gives up its key to the duplicate.
create function aioqueue.part_twins(queue_ text, unique_keys text[], parents bigint[]) returns void
language plpgsql /* pinned */ as $$
begin
    update aioqueue.items twin set unique_key = null
    where queue = queue_ and unique_key = any(unique_keys) and exists (
        select id from aioqueue.items where id = any(parents)
            and (blocked or unique_key is not null or id = twin.id)
        except select unnest(array(select parent from aioqueue.edges where child = twin.id))
    );
end
$$;

-- `data` holds one checked JSON text for each item; `keys` and `unique_keys` run parallel to it.
-- Returns null, and adds nothing, if `installation` names another server's schema.
-- If `quiet`, it sends no hint, and appends to the ids what `announce_ended` needs.
create function aioqueue.create_items(
    queue text,
    data text[],
    delay float8 default null,
    run_at timestamptz default null,
    priority integer default 0,
    keys text[] default null,
    unique_keys text[] default null,
    on_duplicate text default 'keep',
    after bigint[] default null,
    metadata text[] default null,
    reliable boolean default true,
    installation text default null,
    quiet boolean default false
) returns bigint[]
language plpgsql set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    queue_ alias for queue;
    data_ alias for data;
    priority_ alias for priority;
    metadata_ alias for metadata;
    now_ timestamptz := clock_timestamp();
    -- Cursors are floats, which lose microseconds centuries from 1970.
    due timestamptz := greatest(
        coalesce(run_at, now_ + coalesce(delay, 0) * interval '1 second'), 'epoch');
    waits boolean := coalesce(cardinality(after) > 0, false);
    ids bigint[];
begin
    if (priority between -4 and 4 and octet_length(queue) between 1 and 500 and isfinite(due)
        and (delay is null or run_at is null)
        and on_duplicate in ('keep', 'replace', 'debounce')) is not true
    then
        raise invalid_parameter_value using message = case
            when (priority between -4 and 4) is not true then 'priority must be from -4 to 4'
            when (octet_length(queue) between 1 and 500) is not true
                then 'a queue name must be 1 to 500 bytes long'
            when not isfinite(due) then 'run_at must be finite'
            when delay is not null and run_at is not null then 'give delay or run_at, not both'
            else 'on_duplicate must be keep, replace or debounce' end;
    end if;
    if installation is not null then
        if installation <> (
            select m.installation::text from aioqueue.migrations m where version = 1
        ) then
            return null;
        end if;
    end if;
    if not reliable then
        set local synchronous_commit = off;
    end if;

    -- Drawing the ids first costs less than having the insert return them.
    ids := array(
        select nextval('aioqueue.item_ids') from (select generate_series(1, cardinality(data))) _
    );
    if unique_keys is null then
        insert into aioqueue.items
            (id, queue, priority, run_at, created_at, data, key, blocked, metadata)
        select id, queue_, priority_, due, now_, d, k, waits or k is not null, m
        from (select unnest(ids), unnest(data_), unnest(keys), unnest(metadata_)) _ (id, d, k, m);
        if keys is not null then
            insert into aioqueue.wakes (at, queue, keys)
            select due, queue_, array_agg(k) from (
                select k, row_number() over (order by min(n)) / 1000
                from unnest(keys) with ordinality _ (k, n) where k is not null group by k
            ) _ (k, part) group by part order by part;
        end if;
    else
        if waits then
            perform aioqueue.part_twins(queue, unique_keys, after);
        end if;
        -- Rows go in by unique key, so that two batches cannot deadlock. Even `keep` updates the
        -- twin: the lock keeps it from running before this transaction commits.
        with given (id, d, k, u, m) as materialized (
            select unnest(ids), unnest(data_), unnest(keys), unnest(unique_keys) collate "C",
                unnest(metadata_)
        ), new as (
            insert into aioqueue.items as twin
                (id, queue, priority, run_at, created_at, data, key, blocked, metadata, unique_key)
            select distinct on (u, case when u is null then id end)
                id, queue_, priority_, due, now_, d, k, waits or k is not null, m, u
            from given
            order by u, case when u is null then id end,
                case when on_duplicate = 'keep' then id else -id end
            on conflict (queue, unique_key) where unique_key is not null do update set
                data = case when on_duplicate = 'keep' then twin.data else excluded.data end,
                run_at = case when on_duplicate = 'debounce' then due else twin.run_at end,
                blocked = twin.blocked or waits
            returning id, unique_key, key, run_at
        ), woken as (
            insert into aioqueue.wakes (at, queue, keys)
            select distinct run_at, queue_, array[key] from new where key is not null
        )
        select array_agg(coalesce((twins ->> u)::bigint, id) order by id) into ids
        from given, (
            select jsonb_object_agg(unique_key, id) from new where unique_key is not null
        ) _ (twins);
    end if;

    if waits and ids <> '{}' then
        perform aioqueue.link(queue, ids, after);
    end if;
    if quiet then
        return ids || array[(date_part('epoch', due) * 1e6)::bigint - 1,
            pg_current_xact_id()::text::bigint];
    end if;
    -- Dated from the transaction's start, so that Postgres folds its many hints into one.
    perform aioqueue.announce(queue, due - case when run_at is null then now_ - now() else '0' end);
    return coalesce(ids, '{}');
end
$$;

-- For psql, triggers and other languages. Text is read as JSON; anything else is converted.
create function aioqueue.create_item(
    queue text,
    data anycompatible,
    delay interval default null,
    run_at timestamptz default null,
    priority integer default 0,
    key text default null,
    unique_key text default null,
    on_duplicate text default 'keep',
    after bigint[] default null
) returns bigint
language plpgsql as $$
declare
    is_text boolean := pg_typeof(data) in ('text'::regtype, 'varchar'::regtype);
    body text := case when is_text then data::text else to_json(data)::text end;
begin
    if (octet_length(body) <= 16777216) is not true then
        raise invalid_parameter_value using message = 'data must be JSON of at most 16 MiB';
    elsif greatest(octet_length(key), octet_length(unique_key)) > 2000 then
        raise invalid_parameter_value using message = 'a key must be at most 2000 bytes long';
    elsif is_text then
        body := body::json;  -- raises unless it is JSON
    end if;
    if getdatabaseencoding() = 'SQL_ASCII' then
        -- Such a database takes any bytes, but could never send these to a worker.
        perform convert_to(concat(queue, body, key, unique_key), 'UTF8');
    end if;
    return (aioqueue.create_items(
        queue, array[body], date_part('epoch', delay), run_at, priority,
        nullif(array[key], '{null}'), nullif(array[unique_key], '{null}'), on_duplicate, after
    ))[1];
end
$$;
