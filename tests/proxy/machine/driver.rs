//! Calls the state machine in the relay's order, for one client and a pool of one backend.

use std::sync::Arc;

use lockkeeper::catalog::Catalog;
use lockkeeper::clock::Moment;
use lockkeeper::config::PoolMode;
use lockkeeper::session::{self, *};
use lockkeeper::stats::Counters;

pub const POLICY: Policy = Policy {
    mode: PoolMode::Transaction,
    probe_always: false,
    // Few, so that statements are evicted.
    max_prepared_statements: 2,
    max_client_statements: 100,
    max_packet_size: 1 << 30,
    refuses_simple_queries: false,
};

struct Pool {
    policy: Policy,
    catalog: Arc<Catalog>,
    registry: Registry,
    lock_names: Arc<LockNames>,
    counters: Counters,
}

impl Pool {
    fn context(&self) -> Context<'_> {
        let Pool { policy, catalog, registry, lock_names, counters } = self;
        Context { now: Moment::now(), policy, catalog, registry, lock_names, counters, directory: self }
    }
}

impl Directory for Pool {
    fn has_shared_listener(&self) -> bool {
        false
    }

    fn role_of(&self, _: u32) -> Option<Box<str>> {
        None
    }
}

pub struct Driver {
    pool: Pool,
    session: Session,
    pub link: Link,
    is_attached: bool,
    /// The unread requests can be acted on without more of them.
    has_input: bool,
    requests: Vec<u8>,
    replies: Vec<u8>,
    pub out: Actions,
    /// Set whenever the backend would go back to the pool.
    pub was_called_clean: bool,
}

impl Driver {
    pub fn new(policy: Policy, catalog: Arc<Catalog>, parameters: impl Iterator<Item = (String, String)>) -> Driver {
        let (mut state, budget) =
            (ServerState::new(b"postgres", &Profile::default()), Arc::new(MemoryBudget::default()));
        parameters.for_each(|(name, value)| state.note_parameter(format!("{name}\0{value}\0").as_bytes()));
        let origin =
            Origin::new(state.baseline().clone(), Vars::default(), Vars::default(), state.parameters().clone());
        budget.set_limit(1 << 30);
        let (registry, (lock_names, counters)) = (Registry::new(budget), Default::default());
        Driver {
            pool: Pool { policy, catalog, registry, lock_names, counters },
            session: Session::new(1, 1, Arc::new(origin), StartupProfile::Plain),
            link: Link::new(state),
            is_attached: false,
            has_input: false,
            requests: Vec::new(),
            replies: Vec::new(),
            out: Actions::default(),
            was_called_clean: false,
        }
    }

    pub fn client_sends(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.requests.extend(bytes);
        self.has_input = true;
        self.take_requests()
    }

    pub fn server_sends(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.replies.extend(bytes);
        let cx = self.pool.context();
        let (used, run) = session::receive(&mut self.session, &mut self.link, &cx, &self.replies, &mut self.out)?;
        self.out.to_client.extend_from_slice(run);
        self.replies.drain(..used);
        self.settle();
        self.take_requests()
    }

    fn take_requests(&mut self) -> Result<(), Failure> {
        while self.has_input && self.link.accepts_input() {
            let cx = self.pool.context();
            if !self.is_attached {
                let (used, examined) =
                    session::examine(&mut self.session, &cx, &self.requests, &mut self.out.to_client)
                        .map_err(Failure::Client)?;
                self.requests.drain(..used);
                self.has_input = matches!(examined, Examined::NeedsBackend(_));
                if !self.has_input {
                    break;
                }
                self.link.attach(&mut self.session, None, PinGate::Open);
                self.is_attached = true;
            }
            let sent = session::send(&mut self.session, &mut self.link, &cx, &self.requests, &mut self.out)
                .map_err(Failure::Client)?;
            self.out.to_server.extend_from_slice(sent.run);
            self.has_input = sent.stop == Stop::Held;
            assert!(!self.has_input || sent.used > 0 || !self.link.accepts_input(), "the relay would spin");
            self.requests.drain(..sent.used);
            self.settle();
        }
        Ok(())
    }

    fn settle(&mut self) {
        if self.is_attached && self.link.is_between_transactions() && !(self.link.expects_request() && self.has_input) {
            let cx = self.pool.context();
            session::settle(&mut self.session, &mut self.link, &cx, false);
            if let Some(doubt) = session::next_doubt(&mut self.link, &cx)
                && !session::ask(doubt, vec![], &mut self.session, &mut self.link, &cx, &mut self.out)
            {
                self.link.set_subscription_pinned(true);
            }
            self.is_attached = !self.link.is_clean();
            self.was_called_clean |= !self.is_attached;
        }
    }
}
