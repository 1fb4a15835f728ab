//! Which objects reach which, and what each can therefore do.

use foldhash::HashMap;

use crate::sql::{Effects, NameHash, Watch};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Object {
    Routine(u32),
    Relation(u32),
    /// Every event trigger.
    Ddl,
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
    fn pass(self, watch: &Watch) -> Watch {
        let (always, on_write) = match self {
            Runs::Always => (watch.effects(), Effects::empty()),
            Runs::OnWrite => (Effects::empty(), watch.effects()),
            Runs::Alike => (watch.always, watch.on_write),
            Runs::ReadOnly => (watch.always, Effects::empty()),
        };
        let settings = if (always | on_write).intersects(Effects::SETTINGS) { watch.settings.clone() } else { vec![] };
        Watch { always, on_write, settings }
    }
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: Box<[u8]>,
    pub watch: Watch,
    /// The analyzer reads calls of it more precisely than a watch could say.
    pub is_builtin: bool,
    pub writes: bool,
    routes: Vec<(Object, Runs)>,
    routes_asked: bool,
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: HashMap<Object, Node>,
    /// Names, and the routines whose bodies mention them.
    mentions: Vec<(u32, u32)>,
    changed: Vec<Object>,
}

impl Graph {
    pub fn node(&mut self, object: Object) -> &mut Node {
        self.nodes.entry(object).or_default()
    }

    pub fn mention(&mut self, routine: u32, names: &[NameHash]) {
        self.mentions.extend(names.iter().map(|name| (name.short(), routine)));
    }

    pub fn watch(&mut self, object: Object, watch: &Watch) {
        if self.node(object).watch.absorb(watch) {
            self.changed.push(object);
        }
    }

    pub fn route(&mut self, source: Object, owner: Object, runs: Runs) {
        let source = self.node(source);
        source.routes.push((owner, runs));
        let passed = runs.pass(&source.watch);
        self.watch(owner, &passed);
    }

    /// Passes every change on, and returns the objects whose routes must now be looked up.
    pub fn spread(&mut self) -> Vec<Object> {
        self.mentions.sort_unstable();
        let mut frontier = Vec::new();
        while let Some(object) = self.changed.pop() {
            let node = self.node(object);
            // Nearly every table's default advances a sequence, and an INSERT shows that by itself.
            let matters = !node.watch.effects().difference(Effects::ADVANCES_SEQUENCE).is_empty();
            if matters && !std::mem::replace(&mut node.routes_asked, true) {
                frontier.push(object);
            }
            let (watch, mut routes) = (node.watch.clone(), node.routes.clone());
            if !node.is_builtin && !node.name.is_empty() {
                let name = NameHash::of(&node.name).short();
                let first = self.mentions.partition_point(|mention| mention.0 < name);
                for &(_, routine) in self.mentions[first..].iter().take_while(|mention| mention.0 == name) {
                    let routine = Object::Routine(routine);
                    let writes = self.nodes.get(&routine).is_some_and(|node| node.writes);
                    routes.push((routine, if writes { Runs::Always } else { Runs::ReadOnly }));
                }
            }
            for (owner, runs) in routes {
                self.watch(owner, &runs.pass(&watch));
            }
        }
        frontier
    }
}
