//! The proxy's own queries mean the same whatever a database or a client has defined.

use rig::frontend::*;
use rig::{Cluster, eventually};

use crate::setup;

/// Puts a twin of each built-in function, operator, type and table in `public`. Using one is an error.
const SHADOWS: &str = r#"
    create function public.trap() returns bool language plpgsql as 'begin raise ''a shadow was used''; end';
    do $$ declare item record; begin
        for item in
            select format('create function public.%I(%s) returns %s language plpgsql immutable as %L', proname,
                pg_get_function_identity_arguments(oid), prorettype::regtype, 'begin raise ''a shadow was used''; end')
            from pg_proc where pronamespace = 'pg_catalog'::regnamespace and proname !~ 'advisory'
                and proargmodes is null and prokind = 'f'
            union all
            select distinct format('create function public.%I() returns int return public.trap()::int', proname)
            from pg_proc where pronamespace = 'pg_catalog'::regnamespace and pronargs = 0 and proname !~ 'advisory'
            union all
            select format('create operator public.%s (leftarg = %s, rightarg = %s, function = public.%I)',
                oprname, oprleft::regtype, oprright::regtype, (select proname from pg_proc where oid = oprcode))
            from pg_operator where oprkind = 'b'
            union all
            select format('create type public.%I as enum ()', typname)
            from pg_type where typnamespace = 'pg_catalog'::regnamespace and typtype = 'b' and typcategory <> 'A'
            union all
            select format('create view public.%I as select public.trap()', relname)
            from pg_class where relnamespace = 'pg_catalog'::regnamespace and relkind in ('r', 'v')
        loop
            -- Some signatures, such as those with `internal`, are for C alone.
            begin execute item.format; exception when others then null; end;
        end loop;
        assert num_nulls(to_regproc('public.set_config'), to_regoperator('public.=(text, text)'),
            to_regtype('public.text'), to_regclass('public.pg_locks')) = 0;
    end $$;
    create function public.pg_advisory_unlock_all() returns bool return public.trap();
    create function public.unnest(text[]) returns bool return public.trap();
    create function public.unnest(regtype[]) returns bool return public.trap();
    create function public.concat_ws(text, text, text) returns bool return public.trap();
    create collation public."C" from "POSIX""#;

/// Applications from before PostgreSQL 8.3 add these. They belong to no schema.
const IMPLICIT_CASTS: &str = "
    do $$ declare source text; begin
        foreach source in array '{int2,int4,int8,oid,numeric,float8,xid,regclass,regproc,timestamptz}'::text[] loop
            execute format('create cast (%s as text) with inout as implicit', source);
        end loop;
    end $$";

const TEMPORARY_SHADOWS: &str = "create temp table pg_depend (); create temp table pg_namespace ();
    create type pg_temp.text as enum (); create type pg_temp.regclass as enum (); create type pg_temp.bytea as enum ()";

fn own_queries_are_right_under(definitions: &str) {
    needs_proxy!();
    let cluster = Cluster::start();
    let rig = setup()
        .on(&cluster)
        .sql("create function guard() returns bool return pg_try_advisory_lock(4); create view guarded as select guard()")
        .sql(definitions)
        // The rig's own connection is open by now, and keeps the usual path.
        .sql("alter role postgres set search_path = public, pg_catalog")
        .start();
    let mut console = rig.console();
    let mut client = rig.client_with(&[("app.tenant", "é"), ("timezone", "Asia/Tokyo")]);

    // Replays, restorations, and a statement that is prepared again.
    client.sync(&[parse("s", "select 'a'")]).ok();
    client.run("set app.tenant = 'b'; set timezone = 'UTC'");
    assert_eq!(rig.displaced(|| client.sync(&[call("s", &[])]).value()), "a");
    assert_eq!(client.value("deallocate all; reset all; show app.tenant"), "é");
    client.execute("reset app.tenant", &[]).ok();

    // Each part of a probe, with temporary objects in the way too.
    client.run(TEMPORARY_SHADOWS);
    client.run("do $$ begin execute 'set work_mem = 9216'; execute 'listen jobs'; end $$; reset app.tenant");
    eventually("both pins are found", || {
        console.show("PINS").iter().any(|pin| ["temp", "listen"].iter().all(|reason| pin["reasons"].contains(reason)))
    });
    client.run("discard all");
    rig.assert_private(&mut client, "show timezone", "Asia/Tokyo", "UTC");

    // The snapshot, its fingerprints and a sweep.
    let before = console.counters();
    rig.db.run("create view guarded_too as table guarded");
    eventually("the catalog is read again, and the server swept", || {
        client.run("select 1");
        let cost = console.counters() - before;
        cost.snapshots > 0 && cost.sweeps > 0
    });

    // The console, and a scrub.
    assert_eq!(client.value("table guarded_too"), "t");
    let mut outsider = rig.db.direct();
    outsider.run("select pg_catalog.pg_advisory_lock(5)");
    let mut keys: Vec<String> = console.show("LOCKS").iter().map(|row| row["key"].clone()).collect();
    keys.sort();
    assert_eq!(keys, ["4", "5"]);
    console.0.run(format!("kill_lock {} 4", rig.db.name()));
    client.reply().fatal();
    outsider.close();
    rig.wait_for_no_locks();

    let log = cluster.log();
    assert!(!log.contains("ERROR"), "{log}");
}

cases!(own_queries_are_right_under {
    shadows_of_the_catalog_are_never_used: SHADOWS;
    implicit_casts_make_nothing_ambiguous: IMPLICIT_CASTS;
});
