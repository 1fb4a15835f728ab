//! The SQL that reads the catalog. It deparses nothing, so it never waits for DDL, and it needs
//! no privilege. The first column of each row says what the row is.

/// Opens a transaction of the proxy's own on a backend that may carry any client's settings. After it, a
/// bare name is `pg_catalog`'s: `pg_temp` is listed because it would otherwise be searched first.
pub const PRELUDE: &str = "SET LOCAL statement_timeout = 0; SET LOCAL ROLE NONE; \
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_encoding = SQL_ASCII; \
    SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL jit = off; \
    SET LOCAL max_parallel_workers_per_gather = 0;";

/// Objects that come with the server have lower OIDs, and `pg_depend` records no use of most.
pub const FIRST_USER_OID: u32 = 16384;

/// The catalogs that one fingerprint covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Routines, views, triggers, defaults, rules and policies.
    Code,
    /// The catalogs that grow with the number of tables.
    Tables,
}

/// One row, whose last column changes when the catalogs do. Temporary objects do not count.
/// That of [`Scope::Code`] runs under any `search_path`, and as often as clients run such code.
pub fn fingerprint_query(scope: Scope) -> String {
    const EQUALS: &str = "OPERATOR(pg_catalog.=)";
    let own = &format!("oid OPERATOR(pg_catalog.>=) {FIRST_USER_OID}::pg_catalog.oid");
    let views = &format!(
        "relkind {EQUALS} 'v' AND oid {EQUALS} ANY (ARRAY(SELECT ev_class FROM pg_catalog.pg_rewrite WHERE {own}))"
    );
    // Each has its catalog, the object that may be temporary, and its rows.
    let parts: &[(&str, &str, &str)] = match scope {
        Scope::Code => &[
            ("pg_proc", "oid", own),
            ("pg_trigger", "tgrelid", "NOT tgisinternal"),
            ("pg_rewrite", "ev_class", own),
            ("pg_class", "oid", views),
            ("pg_policy", "polrelid", "true"),
            ("pg_attrdef", "adrelid", "true"),
            ("pg_event_trigger", "oid", "true"),
        ],
        Scope::Tables => &[
            ("pg_constraint", "conrelid", "contype IN ('c', 'f')"),
            ("pg_index", "indrelid", "(indexprs IS NOT NULL OR indpred IS NOT NULL)"),
            ("pg_inherits", "inhrelid", "true"),
            ("pg_statistic_ext", "stxrelid", "true"),
            ("pg_type", "oid", "typtype = 'd'"),
            ("pg_operator", "oid", own),
            ("pg_cast", "oid", own),
            ("pg_amproc", "oid", own),
            ("pg_sequence", "seqrelid", "seqcache > 1"),
        ],
    };
    let rows = parts
        .iter()
        .map(|(catalog, owner, rows)| format!("SELECT xmin, {owner} FROM pg_catalog.{catalog} WHERE {rows}"));
    // TRUNCATE and REFRESH give a table's row a new xmin, and change nothing that matters here.
    let names = match scope {
        Scope::Code => "NULL",
        Scope::Tables => {
            "(SELECT sum(hashname(relname) # oid::int4) FROM pg_class \
             WHERE relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f'))"
        }
    };
    // This is the sum of the xmins. Their ages are far cheaper to get as numbers.
    let sum = "pg_catalog.int8and(pg_catalog.int8mi(pg_catalog.sum(pg_catalog.age(made)), \
               pg_catalog.int84mul(pg_catalog.count(*), pg_catalog.age('3'::pg_catalog.xid))), 4294967295)";
    format!(
        "SELECT 'fingerprint', {}, pg_catalog.concat_ws(' ', pg_catalog.count(*), {sum}, {names}) \
         FROM ({} OFFSET 0) definitions (made, owner) WHERE NOT owner {EQUALS} ANY (\
           SELECT objid FROM pg_catalog.pg_depend WHERE refclassid {EQUALS} 'pg_catalog.pg_namespace'::pg_catalog.regclass \
           AND refobjid {EQUALS} ANY (ARRAY(SELECT oid FROM pg_catalog.pg_namespace \
             WHERE nspname OPERATOR(pg_catalog.>) 'pg_temp_' AND nspname OPERATOR(pg_catalog.<) 'pg_temp_a')));",
        scope as u8,
        rows.collect::<Vec<_>>().join(" UNION ALL ")
    )
}

/// Opens the snapshot's transaction, and reads all that does not depend on what is watched.
pub fn opening_query() -> String {
    format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {PRELUDE} {} {}
         SELECT 'horizon', pg_snapshot_xmin(pg_current_snapshot())::xid;
         SELECT 'name', nspname, false FROM pg_namespace UNION SELECT 'name', relname,
           oid >= {FIRST_USER_OID} AND (relkind = 'v' OR oid IN (SELECT polrelid FROM pg_policy))
         FROM pg_class WHERE relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S');
         SELECT 'keyword', word, catcode FROM pg_get_keywords();
         SELECT 'type', typname FROM pg_type WHERE typrelid = 0 AND typcategory <> 'A';
         SELECT 'cached sequence' FROM pg_sequence JOIN pg_class ON oid = seqrelid
         WHERE seqcache > 1 AND relpersistence <> 't' LIMIT 1;
         SELECT 'unnamed code' FROM pg_proc p JOIN pg_language l ON l.oid = prolang,
           LATERAL (SELECT classid, objid, deptype FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = p.oid OFFSET 0) d
         WHERE p.oid >= {FIRST_USER_OID} AND lanname NOT IN ('c', 'internal')
           AND (classid IN ('pg_operator'::regclass, 'pg_cast'::regclass) OR classid = 'pg_constraint'::regclass
             AND (SELECT contypid <> 0 FROM pg_constraint WHERE oid = objid))
           AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e' OFFSET 0)
         LIMIT 1;
         SELECT 'restricted signal' FROM pg_proc
         WHERE proname IN ('pg_cancel_backend', 'pg_terminate_backend') AND proacl IS NOT NULL;
         SELECT DISTINCT 'rule', ev_class, relname FROM pg_rewrite JOIN pg_class c ON c.oid = ev_class
         WHERE ev_type <> '1' AND (ev_class >= {FIRST_USER_OID} OR relname = 'pg_settings');
         {}; {}",
        fingerprint_query(Scope::Code),
        fingerprint_query(Scope::Tables),
        routines_query(),
        mutable_query(),
    )
}

/// The server alone calls a routine that takes or gives one of its own types, such as a trigger or a handler.
fn routines_query() -> String {
    format!("SELECT 'routine', p.oid, proname, lanname, prosrc, probin, concat_ws(' ',
        CASE WHEN provolatile = 'i' THEN 'immutable' END,
        CASE WHEN prosqlbody::text ~ ':commandType [2-5] ' THEN 'writes' END,
        CASE WHEN lanname = 'c' AND p.oid >= {FIRST_USER_OID} AND proparallel <> 's' AND provolatile <> 'i'
            AND 'internal'::regtype <> ALL (proargtypes) AND prorettype <> ALL ('{{internal, trigger, event_trigger,
            fdw_handler, language_handler}}'::regtype[]::oid[]) THEN 'stateful' END,
        CASE WHEN 'text'::regtype = ANY (proargtypes) THEN 'text' END),
        CASE WHEN proconfig IS NOT NULL THEN (SELECT string_agg(split_part(c, '=', 1), ' ') FROM unnest(proconfig) c) END
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang ORDER BY p.oid")
}

/// The routines that are declared IMMUTABLE and whose own bodies show that they are not. An extension's
/// are believed unless they read the session: PostGIS's read its table of projections.
fn mutable_query() -> String {
    format!(
        r#"SELECT 'mutable', p.oid FROM pg_proc p JOIN pg_language l ON l.oid = prolang
         WHERE p.oid >= {FIRST_USER_OID} AND provolatile = 'i' AND lanname NOT IN ('c', 'internal') AND CASE
           WHEN prosrc ~* $$\m(current_(setting|user|role|schema|catalog|date|time|timestamp)|session_user)\M$$ THEN true
           WHEN EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e' OFFSET 0)
             THEN false
           WHEN prosqlbody IS NOT NULL THEN prosqlbody::text ~ ':relid [1-9]|SQLVALUEFUNCTION' OR EXISTS (
             SELECT FROM regexp_matches(prosqlbody::text, 'funcid ([0-9]+) ', 'g') called
             WHERE (SELECT provolatile FROM pg_proc WHERE oid = called[1]::oid) <> 'i')
           ELSE prosrc ~* $$\m(user|system_user|localtime|localtimestamp|execute|show)\M$$ OR EXISTS (
             SELECT FROM regexp_matches(prosrc, $$(?:"([^"]+)"|(\w+))\s*(\(?)$$, 'g') word,
               LATERAL (SELECT coalesce(word[1], lower(word[2]))::name COLLATE "C" AS name) named
             WHERE CASE word[3] WHEN '(' THEN (SELECT bool_and(provolatile <> 'i') FROM pg_proc WHERE proname = name)
               ELSE (SELECT bool_or(relkind IN ('r', 'p', 'v', 'm', 'f')) FROM pg_class WHERE relname = name)
                 AND prosrc ~* $$\m(from|table)\M$$ END)
           END"#
    )
}

/// For each kind of object that holds an expression: its catalog, its key, its owner's kind and OID,
/// when it runs, and its node trees.
const HOLDERS: [[&str; 6]; 11] = [
    ["pg_trigger", "oid", "'relation'", "tgrelid", "'on write'", "tgqual"],
    ["pg_attrdef", "oid", "'relation'", "adrelid", "'on write'", "adbin"],
    [
        "pg_rewrite",
        "oid",
        "'relation'",
        "ev_class",
        "CASE ev_type WHEN '1' THEN 'alike' ELSE 'on write' END",
        "ev_action, ev_qual",
    ],
    ["pg_policy", "oid", "'relation'", "polrelid", "'alike'", "polqual, polwithcheck"],
    // The planner evaluates parts of these even for a statement that only reads.
    [
        "pg_constraint",
        "oid",
        "CASE conrelid WHEN 0 THEN 'nameless' ELSE 'relation' END",
        "conrelid",
        "'alike'",
        "conbin",
    ],
    ["pg_index", "indexrelid", "'relation'", "indrelid", "'alike'", "indexprs, indpred"],
    ["pg_partitioned_table", "partrelid", "'relation'", "partrelid", "'alike'", "partexprs"],
    ["pg_statistic_ext", "oid", "'relation'", "stxrelid", "'alike'", "stxexprs"],
    ["pg_proc", "oid", "'routine'", "oid", "'always'", "prosqlbody, proargdefaults"],
    ["pg_type", "oid", "'nameless'", "0::oid", "'always'", "typdefaultbin"],
    [
        "pg_event_trigger",
        "oid",
        "CASE WHEN evtevent <> 'login' THEN 'ddl' WHEN evtenabled <> 'D' THEN 'login' END",
        "0::oid",
        "'always'",
        "NULL::text",
    ],
];

/// Catalogs that name a function in a plain column.
const CALLERS: [[&str; 5]; 3] = [
    ["pg_operator", "oid", "'nameless'", "0::oid", "ARRAY[oprcode]"],
    ["pg_cast", "oid", "'nameless'", "0::oid", "ARRAY[castfunc]"],
    [
        "pg_aggregate",
        "aggfnoid::oid",
        "'routine'",
        "aggfnoid::oid",
        "ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]",
    ],
];

fn class_of(catalog: &str) -> String {
    match catalog {
        "pg_index" | "pg_partitioned_table" => "'pg_class'::regclass".into(),
        _ => format!("'{catalog}'::regclass"),
    }
}

fn join(oids: impl Iterator<Item = u32>, separator: &str) -> String {
    oids.map(|oid| oid.to_string()).collect::<Vec<_>>().join(separator)
}

/// The objects that reach these routines and relations in one step. Each row is: the source's kind
/// and OID, the owner's kind and OID, when it runs, the owner's name, and any node tree.
pub fn routes_query(routines: &[u32], relations: &[u32]) -> String {
    let array = |oids: &[u32]| format!("'{{{}}}'::oid[]", join(oids.iter().copied(), ","));
    let (routine_oids, relation_oids) = (array(routines), array(relations));
    let mut routes = Vec::new();
    for [catalog, key, kind, owner, when, _] in HOLDERS {
        routes.push(format!(
            "SELECT source_kind, source, {kind}, {owner}, {when}, classid, objid, NULL FROM uses, \
             LATERAL (SELECT * FROM {catalog} WHERE {key} = objid OFFSET 0) o WHERE classid = {}",
            class_of(catalog)
        ));
    }
    let modelled = HOLDERS.map(|[catalog, ..]| class_of(catalog)).join(", ");
    routes.push(format!(
        "SELECT source_kind, source, CASE classid WHEN 'pg_class'::regclass THEN 'relation' ELSE 'nameless' END, objid, \
         'alike', classid, objid, NULL FROM uses WHERE source_kind = 'routine' AND (classid NOT IN ({modelled}) \
         OR classid = 'pg_class'::regclass AND objsubid > 0)"
    ));
    for (source, owner) in [("inhrelid", "inhparent"), ("inhparent", "inhrelid")] {
        routes.push(format!(
            "SELECT 'relation', {source}, 'relation', {owner}, 'alike', 0, 0, NULL FROM pg_inherits WHERE {source} = ANY ({relation_oids})"
        ));
    }
    routes.push(format!(
        "SELECT 'relation', conrelid, 'relation', confrelid, 'on write', 0, 0, NULL FROM pg_constraint \
         WHERE conrelid = ANY ({relation_oids}) AND contype = 'f'"
    ));
    let builtins = join(routines.iter().copied().filter(|&oid| oid < FIRST_USER_OID), "|");
    if !builtins.is_empty() {
        for [catalog, key, kind, owner, when, trees] in HOLDERS {
            // Nearly every table has such a default, and a statement that uses one shows that by itself.
            let wanted = if catalog == "pg_attrdef" { "found[1]::oid <> 'nextval'::regproc" } else { "true" };
            let has_tree = trees.split(", ").map(|tree| format!("{tree} IS NOT NULL")).collect::<Vec<_>>().join(" OR ");
            routes.push(format!(
                "SELECT 'routine', found[1]::oid, {kind}, {owner}, {when}, {}, {key}, \
                 CASE WHEN found[1]::oid = 'set_config'::regproc THEN concat({trees}) END \
                 FROM {catalog}, regexp_matches(concat({trees}), 'funcid ({builtins}) ', 'g') found \
                 WHERE {key} >= {FIRST_USER_OID} AND ({has_tree}) AND {wanted}",
                class_of(catalog)
            ));
        }
        for [catalog, key, kind, owner, functions] in CALLERS {
            routes.push(format!(
                "SELECT 'routine', called, {kind}, {owner}, 'always', {}, {key}, NULL \
                 FROM {catalog}, unnest({functions}::oid[]) called WHERE {key} >= {FIRST_USER_OID} AND called = ANY ({routine_oids})",
                class_of(catalog)
            ));
        }
    }
    format!(
        "WITH uses AS MATERIALIZED (
           SELECT 'routine' AS source_kind, refobjid AS source, classid, objid, objsubid FROM pg_depend
           WHERE refclassid = 'pg_proc'::regclass AND refobjid = ANY ({routine_oids}) AND deptype <> 'p'
           UNION SELECT 'relation', refobjid, classid, objid, 0 FROM pg_depend
           WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ({relation_oids})
           AND classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass)),
         routes (source_kind, source, kind, owner, runs, classid, objid, tree) AS ({})
         SELECT DISTINCT 'route', source_kind, source, kind, owner, runs, CASE kind
           WHEN 'relation' THEN (SELECT relname::text FROM pg_class WHERE oid = owner)
           WHEN 'nameless' THEN pg_describe_object(classid, objid, 0) END, tree FROM routes",
        routes.join(" UNION ALL ")
    )
}
