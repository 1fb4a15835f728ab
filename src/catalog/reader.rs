//! Reads one snapshot: it gives queries, and takes their rows.

use foldhash::HashMap;

use super::Snapshot;
use super::graph::{Graph, Object, Runs};
use super::queries::{self, FIRST_USER_OID};
use crate::sql::{self, Effects, Function, Vocabulary, Watch};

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
        _ => Object::Nameless,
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
                Object::Ddl | Object::Nameless => {}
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
            [b"type", name] => self.snapshot.vocabulary.vouch(name),
            [b"routine", oid, name, language, body] => self.routine(number(oid).unwrap_or(0), name, language, body),
            [b"route", source_kind, source, kind, owner, runs, name, tree] => {
                if let Some((source, owner)) = object(source_kind, source).zip(object(kind, owner)) {
                    self.route(source, owner, runs, name, tree);
                }
            }
            _ => {}
        }
    }

    fn routine(&mut self, oid: u32, name: &[u8], language: &[u8], body: &[u8]) {
        let vocabulary = &mut self.snapshot.vocabulary;
        vocabulary.vouch(name);
        vocabulary.shadows_locks |=
            oid >= FIRST_USER_OID && Function::ALL.iter().any(|(lock, _)| lock.as_bytes() == name);
        let builtin = if oid < FIRST_USER_OID { self.base.builtin_effects(name) } else { Effects::empty() };
        let mut found = sql::Routine::default();
        match language {
            b"c" => {}
            b"internal" if !builtin.is_empty() => drop(self.internals.insert(body.into(), builtin)),
            b"internal" => found.effects = self.internals.get(body).copied().unwrap_or_default(),
            _ => found = sql::analyze_routine(body, &self.base),
        }
        if !matches!(language, b"c" | b"internal" | b"sql" | b"plpgsql") {
            found.effects |= Effects::OPAQUE | Effects::WRITES;
        }
        let always = (found.effects | builtin) & Effects::INHERITED;
        if oid < FIRST_USER_OID && always.is_empty() {
            return;
        }
        let node = self.graph.node(Object::Routine(oid));
        (node.name, node.is_builtin, node.writes) =
            (name.into(), !builtin.is_empty(), found.effects.contains(Effects::WRITES));
        self.graph.mention(oid, &found.mentions);
        let settings = if always.intersects(Effects::SETTINGS) { found.settings } else { vec![] };
        self.graph.watch(Object::Routine(oid), &Watch { always, on_write: Effects::empty(), settings });
    }

    fn route(&mut self, source: Object, owner: Object, runs: &[u8], name: &[u8], tree: &[u8]) {
        match owner {
            Object::Relation(_) => self.graph.node(owner).name = name.into(),
            Object::Nameless => self.nameless.push((String::from_utf8_lossy(name).into_owned(), source)),
            Object::Routine(_) | Object::Ddl => {}
        }
        let runs = match runs {
            b"on write" => Runs::OnWrite,
            b"alike" => Runs::Alike,
            _ => Runs::Always,
        };
        self.graph.route(source, owner, runs);
        self.graph.watch(owner, &Watch { settings: settings_in_tree(tree), ..Watch::default() });
    }

    pub fn finish(mut self) -> Snapshot {
        let snapshot = &mut self.snapshot;
        let is_probed =
            |object| self.graph.nodes.get(object).is_some_and(|node| node.watch.effects().intersects(Effects::PROBED));
        snapshot.nameless_route =
            self.nameless.iter().find(|(_, source)| is_probed(source)).map(|(name, _)| name.clone());
        for (object, node) in self.graph.nodes {
            match object {
                Object::Ddl => snapshot.vocabulary.on_ddl = node.watch,
                // Every statement would count as DDL, or as a wait for a lock.
                Object::Nameless => {
                    let mut always = node.watch.always & Effects::OPAQUE.difference(Effects::ADVANCES_SEQUENCE);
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

/// A node tree prints each constant as its bytes in brackets. Text starts with four bytes of length.
fn settings_in_tree(tree: &[u8]) -> Vec<Box<[u8]>> {
    let tree = String::from_utf8_lossy(tree);
    let constants = tree.split("[ ").skip(1).map(|bytes| {
        bytes.split(' ').map_while(|byte| byte.parse::<i16>().ok()).skip(4).map(|byte| byte as u8).collect::<Vec<_>>()
    });
    constants.filter_map(|text| Some(sql::setting_names(&text).next()?.to_ascii_lowercase().into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rows: &[&str]) -> Snapshot {
        let mut reader = Reader::default();
        reader.next_query();
        for row in rows {
            reader.row(&row.split('|').map(str::as_bytes).collect::<Vec<_>>());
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
