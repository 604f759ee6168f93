-- Items with a key or with parents are inserted blocked, outside the claim index, so a blocked
-- backlog costs claims nothing. These functions let them in. The caller holds the queue's lock.

-- Edges, with the state of each parent. One that has left no record is done.
create view aioqueue.parents as
select e.ctid as place, e.child, e.parent, coalesce(
    (select 'waiting' from aioqueue.items i where i.id = e.parent),
    (select f.state from aioqueue.finished f where f.id = e.parent),
    'done'
) as state
from aioqueue.edges e;

-- Compares children's edges with their parents. A parent that finishes while its edge is
-- still uncommitted cannot see the edge, so this repeats at growing intervals.
create function aioqueue.recheck(queue_ text, children bigint[]) returns void
language plpgsql as $$
declare
    doomed bigint[];
begin
    with seen as materialized (
        select place, child, state from aioqueue.parents where child = any(children)
    ), met as (
        delete from aioqueue.edges where ctid = any(array(
            select ctid from aioqueue.edges
            where ctid = any(array(select place from seen where state = 'done'))
            for update skip locked
        ))
    )
    select array_agg(child) into doomed from seen where state = 'cancelled';

    if doomed is not null then
        perform aioqueue.drop_cancelled(queue_, array(
            select id from aioqueue.items where id = any(doomed) for update skip locked
        ));
    end if;
    insert into aioqueue.wakes (at, queue, child, recheck)
    select clock_timestamp() + least(greatest(clock_timestamp() - created_at, '1s'), '10 min'),
        queue_, id, true
    from aioqueue.items i
    where id = any(children) and (select true from aioqueue.edges where child = i.id limit 1);
end
$$;

-- Consumes due wakes, then unblocks what they point to. The later statements see all that
-- committed with the wakes. Returns the earliest place in the queue that gained an item.
create function aioqueue.admit(
    queue_ text, key_limit integer,
    out admitted integer, out first_at timestamptz, out first_id bigint, out more boolean
)
language plpgsql as $$
declare
    now_ timestamptz := clock_timestamp();
    woken text[];
    children bigint[];
    doubted bigint[];
    ids bigint[];
begin
    -- A bounded share each time, but large enough for a key's repeated wakes to fold into one.
    with asked as (
        select ctid as place,
            coalesce(sum(cardinality(w.keys)) over earlier, 0) >= 50000
                or count(*) over earlier >= 4000 as later
        from (
            select ctid, w.keys from aioqueue.wakes w where queue = queue_ and at <= now_
            order by at limit 4001
        ) w
        window earlier as (rows between unbounded preceding and 1 preceding)
    ), taken as (
        delete from aioqueue.wakes w
        where ctid = any(array(select place from asked where not later))
        returning w.keys, child, recheck
    )
    select array(select distinct unnest(t.keys) from taken t),
        array_agg(distinct child) filter (where child is not null),
        array_agg(child) filter (where recheck), exists (select from asked where later)
    into woken, children, doubted, more
    from taken;

    if doubted is not null then
        perform aioqueue.recheck(queue_, doubted);
        -- A child that it cancelled leaves wakes for the next generation.
        more := more or exists (
            select from aioqueue.wakes where queue = queue_ and at <= (select clock_timestamp())
        );
    end if;
    if children is not null then
        select array_agg(id) filter (where key is null and blocked),
            array(select distinct unnest(woken || array_agg(key) filter (where key is not null)))
        into ids, woken
        from aioqueue.items i
        where id = any(children)
            and (select true from aioqueue.edges where child = i.id limit 1) is null;
    end if;

    -- A key's admitted items sort first, so its first rows show both how much room it has and
    -- who is next. In an ordered key the next must wait its turn, whatever holds it up.
    with next as materialized (
        select ctid as place, id from aioqueue.items where id = any(ids)
        union all
        select head.place, head.id
        from unnest(woken) k, lateral (
            select i.ctid as place, i.id, i.blocked from aioqueue.items i
            where i.queue = queue_ and i.key = k and (
                key_limit = 1 or i.blocked::integer = 0 or i.run_at <= now_
                and (select true from aioqueue.edges where child = i.id limit 1) is null
            )
            order by i.blocked::integer, i.id limit key_limit
        ) head
        where head.blocked
            and ((select true from aioqueue.edges order by child limit 1) is null
                or (select true from aioqueue.edges where child = head.id limit 1) is null)
            and (key_limit > 1
                or (select true from aioqueue.finished
                    where queue = queue_ and state = 'failed' and key is not null
                    order by key limit 1) is null
                or (select true from aioqueue.finished
                    where queue = queue_ and key = k and state = 'failed' limit 1) is null)
    ), opened as (
        update aioqueue.items set blocked = false where ctid = any(array(
            select ctid from aioqueue.items where ctid = any(array(select place from next))
            for update skip locked
        ))
        returning run_at, id
    )
    select count(*), min(run_at), min(id), array(select id from next)
    into admitted, first_at, first_id, ids
    from opened;

    if admitted < cardinality(ids) then
        -- A producer's open transaction has locked its twin. Come back rather than wait.
        insert into aioqueue.wakes (at, queue, child)
        select now_ + interval '0.1s', queue_, id from aioqueue.items
        where id = any(ids) and blocked::integer = 1;
    end if;
end
$$;
