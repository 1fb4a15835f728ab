//! Which objects reach which, and what each can therefore do.

use foldhash::HashMap;

use crate::sql::{Effects, NameHash, Routine, Watch};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Object {
    Routine(u32),
    Relation(u32),
    /// Every event trigger on DDL.
    Ddl,
    /// Every login trigger that is enabled.
    Login,
    /// Every operator, cast and domain, and whatever else runs without being named.
    Nameless,
}

/// When an object runs the one that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    Always,
    OnWrite,
    /// A read reads it, and a write writes it.
    Alike,
    ReadOnly,
}

impl Runs {
    pub fn pass(self, watch: &Watch) -> Watch {
        let (always, on_write) = match self {
            Runs::Always => (watch.effects(), Effects::empty()),
            Runs::OnWrite => (Effects::empty(), watch.effects()),
            Runs::Alike => (watch.always, watch.on_write),
            Runs::ReadOnly => (watch.always, Effects::empty()),
        };
        watch.with_effects(always, on_write)
    }
}

/// Which plans keep a value that is folded in an object's own expressions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Plans {
    /// Those of the statements that reach it.
    #[default]
    Callers,
    Own,
    /// It has plans, and the planner may also inline it or call it.
    Both,
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: Box<[u8]>,
    pub watch: Watch,
    /// The analyzer reads calls of it more precisely than a watch could say.
    pub is_builtin: bool,
    /// It is C code, of which the catalog shows nothing.
    pub is_compiled: bool,
    pub writes: bool,
    /// As in [`Routine`].
    pub has_open_set: bool,
    pub plans: Plans,
    routes: Vec<(Object, Runs)>,
    routes_asked: bool,
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: HashMap<Object, Node>,
    /// Names, and the routines whose bodies mention them.
    mentions: Vec<(u32, u32)>,
    /// The same, for the names in their DDL.
    definitions: Vec<(u32, u32)>,
    changed: Vec<Object>,
}

impl Graph {
    pub fn node(&mut self, object: Object) -> &mut Node {
        self.nodes.entry(object).or_default()
    }

    pub fn mention(&mut self, oid: u32, routine: &Routine) {
        self.mentions.extend(routine.mentions.iter().map(|name| (name.short(), oid)));
        self.definitions.extend(routine.in_definitions.iter().map(|name| (name.short(), oid)));
    }

    /// Adds what the object's own statements or expressions do.
    pub fn watch(&mut self, object: Object, mut watch: Watch) {
        let &mut Node { plans, has_open_set, .. } = self.node(object);
        if has_open_set && watch.always.contains(Effects::DYNAMIC) {
            watch.always |= Effects::PERMANENT;
        }
        if plans != Plans::Callers && watch.always.contains(Effects::FOLDS) {
            watch.always |= Effects::KEEPS_PLANS;
            watch.always.set(Effects::FOLDS, plans == Plans::Both);
        }
        self.absorb(object, &watch);
    }

    /// The planner may call this routine once, though its result changes.
    pub fn fold(&mut self, routine: Object) {
        self.absorb(routine, &Watch::always(Effects::FOLDS));
    }

    fn absorb(&mut self, object: Object, watch: &Watch) {
        if self.node(object).watch.absorb(watch) {
            self.changed.push(object);
        }
    }

    pub fn route(&mut self, source: Object, owner: Object, runs: Runs) {
        let source = self.node(source);
        source.routes.push((owner, runs));
        let passed = runs.pass(&source.watch);
        self.watch(owner, passed);
    }

    /// Passes every change on, and returns the objects whose routes must now be looked up.
    pub fn spread(&mut self) -> Vec<Object> {
        self.mentions.sort_unstable();
        self.definitions.sort_unstable();
        let mut frontier = Vec::new();
        while let Some(object) = self.changed.pop() {
            let node = self.node(object);
            let matters = !node.watch.effects().is_empty();
            if matters && !std::mem::replace(&mut node.routes_asked, true) {
                frontier.push(object);
            }
            let (watch, mut routes) = (node.watch.clone(), node.routes.clone());
            if !node.is_builtin && !node.name.is_empty() {
                let name = NameHash::of(&node.name).short();
                for routine in naming(&self.mentions, name) {
                    let writes = self.nodes.get(&routine).is_some_and(|node| node.writes);
                    routes.push((routine, if writes { Runs::Always } else { Runs::ReadOnly }));
                }
                if watch.spreads_through_ddl() {
                    for routine in naming(&self.definitions, name) {
                        self.absorb(routine, &Watch::always(Effects::RESHAPES));
                    }
                }
            }
            for (owner, runs) in routes {
                self.watch(owner, runs.pass(&watch));
            }
        }
        frontier
    }
}

/// The routines that a sorted list has for this name.
fn naming(mentions: &[(u32, u32)], name: u32) -> Vec<Object> {
    let first = mentions.partition_point(|mention| mention.0 < name);
    mentions[first..].iter().take_while(|mention| mention.0 == name).map(|mention| Object::Routine(mention.1)).collect()
}
