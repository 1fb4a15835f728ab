//! Reads one snapshot: it gives queries, and takes their rows.

use foldhash::HashMap;

use super::graph::{Graph, Object, Runs};
use super::queries::{self, FIRST_USER_OID};
use super::routine::RoutineRow;
use super::{Snapshot, tree};
use crate::sql::{self, Effects, Function, Listed, Routine, Vocabulary, Watch};

/// What every statement may be charged with. Any more, and each would count as DDL, or as a wait for a lock.
const NAMELESS: Effects = Effects::OPAQUE.union(Effects::MILD).difference(Effects::ADVANCES_SEQUENCE);

#[derive(Debug, Default)]
pub struct Reader {
    snapshot: Snapshot,
    graph: Graph,
    /// Keywords and built-ins only: what a body does through other names is found by the graph.
    base: Vocabulary,
    reserved: Vec<Box<[u8]>>,
    /// The C functions behind the built-ins that matter. `LANGUAGE internal` can give them new names.
    internals: HashMap<Box<[u8]>, Effects>,
    /// Each nameless object, with the routine that it runs.
    nameless: Vec<(String, Object)>,
    opened: bool,
}

fn number(column: &[u8]) -> Option<u32> {
    str::from_utf8(column).ok()?.parse().ok()
}

fn object(kind: &[u8], oid: &[u8]) -> Option<Object> {
    Some(match kind {
        b"routine" => Object::Routine(number(oid)?),
        b"relation" => Object::Relation(number(oid)?),
        b"ddl" => Object::Ddl,
        b"login" => Object::Login,
        b"nameless" => Object::Nameless,
        _ => return None,
    })
}

impl Reader {
    /// The next query, in the transaction that the first one opens. The caller ends it.
    pub fn next_query(&mut self) -> Option<String> {
        if !std::mem::replace(&mut self.opened, true) {
            return Some(queries::opening_query());
        }
        let (mut routines, mut relations) = (Vec::new(), Vec::new());
        for object in self.graph.spread() {
            match object {
                Object::Routine(oid) => routines.push(oid),
                Object::Relation(oid) => relations.push(oid),
                Object::Ddl | Object::Login | Object::Nameless => {}
            }
        }
        (routines.len() + relations.len() > 0).then(|| queries::routes_query(&routines, &relations))
    }

    /// NULL columns are empty.
    pub fn row(&mut self, columns: &[&[u8]]) {
        match *columns {
            [b"fingerprint", scope, value] => self.snapshot.fingerprints[usize::from(scope != b"0")] = value.into(),
            [b"keyword", word, category] => {
                self.snapshot.vocabulary.vouch(word);
                if category == b"R" {
                    self.base.reserve(word);
                    self.reserved.push(word.into());
                }
            }
            [b"horizon", xid] => self.snapshot.horizon = number(xid).unwrap_or(0),
            [b"name", name, is_view] => {
                self.snapshot.vocabulary.list(name, if is_view == b"t" { Listed::VIEW } else { Listed::empty() })
            }
            [b"type", name] => self.snapshot.vocabulary.vouch(name),
            [b"routine", oid, name, language, source, library, traits, settings] => {
                let oid = number(oid).unwrap_or(0);
                self.routine(RoutineRow { oid, name, language, source, library, traits, settings });
            }
            [b"mutable", oid] => self.graph.fold(Object::Routine(number(oid).unwrap_or(0))),
            [b"rule", oid, name] => self.rule(Object::Relation(number(oid).unwrap_or(0)), name),
            [b"restricted signal"] => self.snapshot.restricts_signals = true,
            [b"unnamed code"] => self.snapshot.runs_unnamed_code = true,
            [b"cached sequence"] => self.snapshot.caches_sequences = true,
            [b"route", source_kind, source, kind, owner, runs, name, tree] => {
                if let Some((source, owner)) = object(source_kind, source).zip(object(kind, owner)) {
                    self.route(source, owner, runs, name, tree);
                }
            }
            _ => {}
        }
    }

    fn routine(&mut self, row: RoutineRow<'_>) {
        let RoutineRow { oid, name, language, source, .. } = row;
        let vocabulary = &mut self.snapshot.vocabulary;
        vocabulary.vouch(name);
        if oid >= FIRST_USER_OID && language != b"c" {
            vocabulary.list(name, Listed::ROUTINE);
        }
        vocabulary.shadows_locks |=
            oid >= FIRST_USER_OID && Function::ALL.iter().any(|(lock, _)| lock.as_bytes() == name);
        let builtin = if oid < FIRST_USER_OID { self.base.builtin_effects(name) } else { Effects::empty() };
        let mut found = row.analyze(&self.base);
        match language {
            b"internal" if !builtin.is_empty() => drop(self.internals.insert(source.into(), builtin)),
            b"internal" => found.effects |= self.internals.get(source).copied().unwrap_or_default(),
            _ => {}
        }
        found.effects |= builtin;
        let watch = Watch::of(&found);
        if oid < FIRST_USER_OID && watch.always.is_empty() {
            return;
        }
        let node = self.graph.node(Object::Routine(oid));
        node.name = name.into();
        node.is_builtin = !builtin.is_empty();
        node.is_compiled = language == b"c";
        node.writes = found.effects.contains(Effects::WRITES);
        node.has_open_set = found.has_open_set;
        node.plans = row.plans();
        self.note_resets(&found);
        self.graph.mention(oid, &found);
        self.graph.watch(Object::Routine(oid), watch);
    }

    fn note_resets(&mut self, routine: &Routine) {
        let always = routine.effects & (Effects::RESETS | Effects::RESETS_ALL);
        self.snapshot.resets.absorb(&Watch { always, settings: routine.resets.clone(), ..Watch::default() });
    }

    /// A relation whose rule may insert, or is `pg_settings`' own.
    fn rule(&mut self, relation: Object, name: &[u8]) {
        let builtin = self.base.watch_of(name).filter(|_| matches!(relation, Object::Relation(..FIRST_USER_OID)));
        let node = self.graph.node(relation);
        node.name = name.into();
        node.is_builtin = builtin.is_some();
        let inserts = Watch { on_write: Effects::ADVANCES_SEQUENCE, ..Watch::default() };
        self.graph.watch(relation, builtin.cloned().unwrap_or(inserts));
    }

    /// `tree` is given where `source` is `set_config`.
    fn route(&mut self, source: Object, owner: Object, runs: &[u8], name: &[u8], tree: &[u8]) {
        match owner {
            Object::Relation(_) => self.graph.node(owner).name = name.into(),
            // Many extensions declare the functions of their types and operators with no care, and one
            // such would have every transaction probed.
            Object::Nameless if self.graph.node(source).is_compiled => return,
            Object::Nameless => self.nameless.push((String::from_utf8_lossy(name).into_owned(), source)),
            Object::Routine(_) | Object::Ddl | Object::Login => {}
        }
        let only_reads =
            matches!((source, owner), (Object::Relation(_), Object::Routine(_))) && !self.graph.node(owner).writes;
        let runs = match runs {
            b"on write" => Runs::OnWrite,
            b"alike" => Runs::Alike,
            _ if only_reads => Runs::ReadOnly,
            _ => Runs::Always,
        };
        let calls = tree::set_config_calls(tree);
        if calls.is_empty() {
            return self.graph.route(source, owner, runs);
        }
        let mut found = sql::analyze_routine(&calls, &self.base);
        found.effects -= Effects::FOLDS;
        self.note_resets(&found);
        self.graph.watch(owner, runs.pass(&Watch::of(&found)));
    }

    pub fn finish(mut self) -> Snapshot {
        let snapshot = &mut self.snapshot;
        let is_probed =
            |object| self.graph.nodes.get(object).is_some_and(|node| node.watch.effects().intersects(Effects::PROBED));
        let route = self.nameless.iter().find(|(_, source)| is_probed(source) && is_probed(&Object::Nameless));
        snapshot.nameless_route = route.map(|(name, _)| name.clone());
        for (object, node) in self.graph.nodes {
            match object {
                Object::Ddl => snapshot.vocabulary.on_ddl = node.watch,
                Object::Login => {
                    let names = node.watch.settings.into_iter().chain(node.watch.defines);
                    snapshot.login_settings = names.filter(|name| sql::is_custom(name)).collect();
                    snapshot.login_settings.sort_unstable();
                    snapshot.login_settings.dedup();
                }
                Object::Nameless => {
                    let mut always = node.watch.always & NAMELESS;
                    always.set(Effects::LISTED_SETTINGS, always.intersects(Effects::SETTINGS));
                    snapshot.nameless = Watch { always, ..node.watch };
                }
                _ if node.is_builtin || node.watch.effects().is_empty() => {}
                _ => snapshot.vocabulary.watch(&node.name, &node.watch),
            }
        }
        for word in &self.reserved {
            if snapshot.vocabulary.watch_of(word).is_some() {
                snapshot.vocabulary.reserve(word);
            }
        }
        self.snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rows: &[&str]) -> Snapshot {
        let mut reader = Reader::default();
        reader.next_query();
        for row in rows {
            let mut columns: Vec<_> = row.split('|').map(str::as_bytes).collect();
            if row.starts_with("routine") {
                columns.resize(8, b"");
            }
            reader.row(&columns);
        }
        while reader.next_query().is_some() {}
        reader.finish()
    }

    #[test]
    fn a_lock_is_followed_through_bodies_triggers_and_aliases() {
        let snapshot = read(&[
            "routine|2880|pg_advisory_lock|internal|pg_advisory_lock_int8",
            "routine|20001|alias|internal|pg_advisory_lock_int8",
            "routine|20002|guard|plpgsql|begin perform alias(1); end",
            "routine|20003|buy|sql|insert into orders values (1)",
            "routine|20004|report|sql|select * from orders",
            "route|routine|20002|relation|30000|on write|orders|",
        ]);
        let locks = |name: &str| {
            let watch = snapshot.vocabulary.watch_of(name.as_bytes())?;
            Some((watch.always.contains(Effects::LOCKS), watch.on_write.contains(Effects::LOCKS)))
        };
        assert_eq!(locks("guard"), Some((true, false)));
        assert_eq!(locks("orders"), Some((false, true)));
        assert_eq!(locks("buy"), Some((true, false)));
        assert_eq!(locks("report"), None);
        assert_eq!(locks("pg_advisory_lock"), None);
        assert!(snapshot.watches_more_than(&read(&[])) && !snapshot.watches_more_than(&snapshot));
    }

    #[test]
    fn an_operator_on_a_watched_routine_is_named_as_the_reason() {
        let snapshot =
            read(&["routine|20001|f|plpython3u|pass", "route|routine|20001|nameless|0|always|operator ###|"]);
        assert_eq!(snapshot.nameless_route.as_deref(), Some("operator ###"));
        assert!(snapshot.nameless.always.contains(Effects::LOCKS));
    }
}
