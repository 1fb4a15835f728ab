//! The client's side of a relay: its socket, its session and its configuration. It is the same in every state.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Step;
use super::ending::Ending;
use super::lingering::Habit;
use super::listening::{Listening, Sharing};
use crate::clock::Moment;
use crate::config::{Limits, PoolMode, Settings};
use crate::net::{Connection, Input};
use crate::pool::{Admission, Clean, Client, Greeting, Lease, Order, Plan, Pool, Registered, ServerDatabase, Wish};
use crate::pool::{RemoteBackend, SharedListener};
use crate::saved::{self, Loader, Saver};
use crate::session::{self, Demand, Examined, Note, Profile, Session, Signal};
use crate::threads::Threads;
use crate::wire::{Report, request, sqlstate};

/// While its input must wait, a client is read this far ahead, to see whether it leaves.
const READ_AHEAD: usize = 64 << 10;
/// How often what has no event of its own is looked at: a stalled peer, or a departed client's statement.
const REVIEW: Duration = Duration::from_millis(250);
/// So much of a backlog of notifications is written at a time.
const NOTIFICATIONS_LEN: usize = 64 << 10;
const TERMINATE: &[u8] = b"X\0\0\0\x04";

/// The client has left. Its last statements may still have to run.
#[derive(Debug, Clone, Copy)]
pub struct Gone {
    pub since: Moment,
    pub said_goodbye: bool,
}

/// What few clients ever need.
#[derive(Default)]
struct Rare {
    /// Each is dropped once the server has the cancel, or there is nothing to cancel.
    cancels: Vec<oneshot::Sender<()>>,
    gone: Option<Gone>,
    listening: Option<Listening>,
    /// The age of a request whose wait was broken off for a move to another process.
    waits_since: Option<Moment>,
}

pub struct Frontend {
    connection: Connection,
    session: Session,
    plan: Arc<Plan>,
    client: Registered,
    rare: Option<Box<Rare>>,
    idle_since: Moment,
    review_at: Moment,
    /// Which parameters the console was last given.
    published: usize,
    /// The unread input can be acted on without more of it.
    can_go_on: bool,
    is_plan_stale: bool,
    pub habit: Habit,
}

impl Frontend {
    pub fn new(connection: Connection, client: Registered, plan: Arc<Plan>, greeting: &Greeting) -> Frontend {
        let session = Session::new(client.id, client.pid(), greeting.origin.clone(), greeting.profile.clone());
        Frontend::with_session(connection, client, plan, session)
    }

    fn with_session(connection: Connection, client: Registered, plan: Arc<Plan>, session: Session) -> Frontend {
        Frontend {
            published: session.parameters().identity(),
            can_go_on: !connection.unread().is_empty(),
            connection,
            session,
            plan,
            rare: None,
            idle_since: client.connected,
            review_at: Moment::NEVER,
            client,
            is_plan_stale: false,
            habit: Habit::default(),
        }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.plan.pool
    }

    pub fn limits(&self) -> &Limits {
        &self.plan.config.limits
    }

    pub fn settings(&self) -> &Settings {
        self.plan.config.setup.settings()
    }

    pub fn threads(&self) -> &Arc<Threads> {
        &self.plan.config.dialer.threads
    }

    pub fn shares_backends(&self) -> bool {
        self.plan.config.policy.mode != PoolMode::Session
    }

    pub fn profile(&self) -> &Profile {
        self.session.profile()
    }

    /// What the state machine needs for a backend in `database`, or for the client alone.
    pub fn session<'a>(
        &'a mut self,
        database: Option<&'a ServerDatabase>,
        now: Moment,
    ) -> (&'a mut Session, session::Context<'a>) {
        (&mut self.session, self.plan.context(database.unwrap_or(&self.plan.config.server_database), now))
    }

    pub fn try_backend(&self, profile: &Profile, wants_own: bool) -> Option<Clean> {
        let (settings, last_client) = (self.session.settings(), wants_own.then_some(self.client.id));
        self.pool().try_take(Wish { profile, settings, last_client, longest_idle: self.settings().server_round_robin })
    }

    pub fn release(&self, clean: Clean, now: Moment) {
        self.plan.pool.release(clean, &self.plan.config, now);
    }

    /// Takes the current configuration. A client that has or awaits a backend keeps its pool and its mode for now.
    pub fn refresh(&mut self, is_free: bool) -> Result<(), Ending> {
        let plan = self.client.database.plan(&self.client.user.name);
        let suits = |plan: &Arc<Plan>| {
            Arc::ptr_eq(&plan.pool, &self.plan.pool) && plan.config.policy.mode == self.plan.config.policy.mode
        };
        self.is_plan_stale = !is_free && !plan.as_ref().is_some_and(suits);
        match plan {
            _ if self.is_plan_stale => {}
            Some(plan) => self.plan = plan,
            None => return Admission::Removed.refusal().map_or(Ok(()), |refusal| Err(refusal.into())),
        }
        Ok(())
    }

    pub fn is_plan_stale(&self) -> bool {
        self.is_plan_stale
    }

    /// Shows the console what has changed.
    pub fn publish(&mut self) {
        self.update_listening();
        if std::mem::replace(&mut self.published, self.session.parameters().identity()) != self.published {
            self.client.set_parameters(self.session.parameters().clone());
        }
        self.client.statements.store(self.session.statement_count() as u32, Ordering::Relaxed);
    }

    pub fn idle_since(&self) -> Moment {
        self.idle_since
    }

    pub fn note_idle(&mut self, now: Moment) {
        self.idle_since = now;
    }

    /// Input for the caller to use, and then to hand to [`Frontend::keep`].
    pub fn read<'a>(&mut self, step: &mut Step<'_, '_>, scratch: &'a mut [u8], can_take: bool) -> Option<Input<'a>> {
        if can_take && self.can_go_on {
            return Some(self.connection.take_unread());
        } else if self.gone().is_some() || !can_take && self.connection.unread().len() >= READ_AHEAD {
            return None;
        }
        let Poll::Ready(input) = self.connection.poll_input(step.cx, scratch) else { return None };
        self.can_go_on |= input.is_ok();
        input.inspect_err(|_| self.note_gone(false, step.now)).ok()
    }

    pub fn keep(&mut self, input: Input<'_>, used: usize) {
        self.connection.keep(input, used);
    }

    pub fn has_input(&self) -> bool {
        self.can_go_on && !self.connection.unread().is_empty()
    }

    pub fn can_go_on(&self) -> bool {
        self.can_go_on
    }

    pub fn set_can_go_on(&mut self, can_go_on: bool) {
        self.can_go_on = can_go_on;
    }

    /// Answers what needs no backend. Returns how much of `input` that was, and what the next message needs.
    pub fn examine(&mut self, input: &[u8], step: &mut Step<'_, '_>) -> Result<(usize, Option<Demand>), Ending> {
        let cx = self.plan.context(&self.plan.config.server_database, step.now);
        let (session, to_client) = (&mut self.session, &mut step.actions.to_client);
        let examined = session::examine(session, &cx, input, to_client).map(|(used, examined)| match examined {
            Examined::NeedsBackend(_)
                if input.get(used) == Some(&request::PARSE)
                    && self.plan.pool.is_saturated(step.now)
                    && let Some(len) = session::prepare_locally(session, &cx, &input[used..], to_client) =>
            {
                (used + len, None)
            }
            _ => (used, Some(examined)),
        });
        self.reply(step, &[]);
        Ok(match examined? {
            (used, None) => (used, None),
            (used, Some(Examined::NeedsBackend(demand))) => (used, Some(demand)),
            (used, Some(Examined::NeedsInput)) => {
                self.can_go_on = false;
                self.idle_since = step.now;
                self.publish();
                (used, None)
            }
            (_, Some(Examined::Terminated)) => {
                self.note_gone(true, step.now);
                self.can_go_on = false;
                (input.len(), None)
            }
        })
    }

    /// What to show operators for the lock call that starts `input`, or else the unread bytes.
    pub fn waiting_call(&mut self, input: &[u8], since: Moment) -> Option<Note> {
        let cx = self.plan.context(&self.plan.config.server_database, since);
        session::waiting_call(&mut self.session, &cx, if input.is_empty() { self.connection.unread() } else { input })
    }

    pub fn deliver(&self, signal: Signal) {
        match self.pool().database.pooler.client_by_pid(signal.pid) {
            Some(client) if signal.terminates => client
                .kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, "terminating connection due to administrator command")),
            Some(client) => client.order(Order::Cancel(oneshot::channel().0)),
            None => {}
        }
    }

    /// For a call that waits for a backend.
    pub fn deliver_ahead(&mut self, signal: Signal, now: Moment) {
        let (session, cx) = self.session(None, now);
        if signal.goes_ahead(session, &cx) {
            self.deliver(signal);
        }
    }

    /// Fails the request that waits in the input.
    pub fn refuse(&mut self, error: Report, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        self.can_go_on = true;
        self.idle_since = step.now;
        let cx = self.plan.context(&self.plan.config.server_database, step.now);
        session::refuse(&mut self.session, &cx, self.connection.unread(), error, &mut step.actions.to_client)?;
        self.reply(step, &[]);
        Ok(())
    }

    pub fn reply(&mut self, step: &mut Step<'_, '_>, run: &[u8]) {
        if self.connection.write_soon(step.cx, &mut step.actions.to_client, run).is_err() {
            self.note_gone(false, step.now);
        }
    }

    pub fn flush(&mut self, step: &mut Step<'_, '_>) {
        if let Poll::Ready(Err(_)) = self.connection.poll_flush(step.cx) {
            self.note_gone(false, step.now);
        }
    }

    pub fn backlog(&self) -> Option<usize> {
        self.connection.backlog()
    }

    /// Whether it has been sent all that is due. The end of its next statement would have to copy the rest at once.
    #[inline]
    pub fn is_up_to_date(&self) -> bool {
        self.backlog().is_none() && !self.session.has_notifications()
    }

    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub fn gone(&self) -> Option<Gone> {
        self.rare.as_ref()?.gone
    }

    #[cold]
    pub fn note_gone(&mut self, said_goodbye: bool, since: Moment) {
        let said_goodbye = said_goodbye || self.connection.unread().ends_with(TERMINATE);
        self.rare.get_or_insert_default().gone.get_or_insert(Gone { since, said_goodbye });
    }

    pub fn add_cancel(&mut self, done: oneshot::Sender<()>) {
        self.rare.get_or_insert_default().cancels.push(done);
    }

    pub fn has_cancels(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| !rare.cancels.is_empty())
    }

    pub fn take_cancels(&mut self) -> Vec<oneshot::Sender<()>> {
        std::mem::take(&mut self.rare.get_or_insert_default().cancels)
    }

    pub fn review_by(&mut self, moment: Moment) {
        self.review_at = self.review_at.min(moment);
    }

    pub fn next_review(&mut self, is_backend_stalled: bool, now: Moment) -> Moment {
        if self.gone().is_some() || self.connection.unread().len() >= READ_AHEAD {
            self.review_by(now + REVIEW);
        }
        if is_backend_stalled || self.connection.may_be_stalled() {
            self.review_by(now.timeout(self.settings().tcp_user_timeout / 4));
        }
        self.review_at
    }

    /// Looks at the socket if that is due, and says whether it was.
    pub fn review(&mut self, now: Moment) -> bool {
        if now < self.review_at {
            return false;
        }
        self.review_at = Moment::NEVER;
        if self.connection.may_be_stalled() {
            self.connection.excuse_stall(self.settings().tcp_user_timeout);
        }
        if self.connection.unread().len() >= READ_AHEAD && self.connection.stream.socket().has_hung_up() {
            self.note_gone(false, now);
        }
        true
    }

    /// How long it may be idle, by this setting. No such timer ends a listener.
    pub fn idle_deadline(&self, timeout: Duration) -> Moment {
        if self.listens() { Moment::NEVER } else { self.idle_since.timeout(timeout) }
    }

    #[inline]
    pub fn listens(&self) -> bool {
        self.session.subscription().is_some()
    }

    #[inline]
    pub fn listening(&self) -> Option<&Listening> {
        self.rare.as_ref()?.listening.as_ref()
    }

    /// Follows the session, whose subscription comes and goes with its channels.
    #[inline]
    fn update_listening(&mut self) {
        let subscription = self.session.subscription();
        if subscription.map(Arc::as_ptr) != self.listening().map(|listening| Arc::as_ptr(listening.subscription())) {
            self.client.set_subscription(subscription.cloned());
            self.rare.get_or_insert_default().listening = subscription.map(Listening::new);
        }
    }

    pub fn offer_subscription(&mut self, lease: &Lease) -> Sharing {
        self.update_listening();
        let encoding = self.session.parameters().get(b"client_encoding").unwrap_or_default();
        let listening = self.rare.as_mut().and_then(|rare| rare.listening.as_mut());
        listening.map_or(Sharing::NotSoon, |listening| listening.offer(lease, encoding, &self.client))
    }

    #[inline]
    pub fn awaits_shared_listener(&self) -> bool {
        self.session.subscription().is_some_and(|subscription| subscription.awaits_listener())
    }

    /// For a client that listens. Says whether any were written.
    pub fn pass_notifications(
        &mut self,
        is_between_transactions: bool,
        step: &mut Step<'_, '_>,
    ) -> Result<bool, Ending> {
        // Its FATAL too must wait until it reads.
        if self.backlog().is_some() {
            return Ok(false);
        }
        // Taken first, since the last notifications are queued before it.
        let ending = self.session.subscription().and_then(|subscription| subscription.ending());
        if is_between_transactions {
            self.session.take_notifications(&mut step.actions.to_client, NOTIFICATIONS_LEN);
        }
        if step.actions.to_client.is_empty() {
            return ending.map_or(Ok(false), |report| Err(report.into()));
        }
        self.reply(step, &[]);
        Ok(true)
    }

    pub fn into_parts(mut self) -> (Connection, Registered) {
        self.connection.leave_batch();
        (self.connection, self.client)
    }
}

/// Between processes.
impl Frontend {
    /// Whether nothing of its own keeps it in this process.
    pub fn can_move(&self) -> bool {
        self.gone().is_none() && !self.has_cancels() && self.session.subscription().is_none_or(|own| own.is_at_rest())
    }

    pub fn is_fed_by_shared_listener(&self) -> bool {
        self.session.subscription().is_some_and(|subscription| subscription.is_shared())
    }

    pub fn note_broken_wait(&mut self, since: Moment) {
        self.rare.get_or_insert_default().waits_since = Some(since);
        self.can_go_on = true;
    }

    #[inline]
    pub fn take_broken_wait(&mut self) -> Option<Moment> {
        self.rare.as_mut()?.waits_since.take()
    }

    pub fn save(&self, backend: Option<(&Lease, saved::Attachment)>, saver: &mut Saver) -> io::Result<saved::Client> {
        let connection = self.connection.save(saver)?;
        let relay = saved::Relay {
            session: self.session.save(saver),
            server_user: self.pool().user.name.clone(),
            pool_mode: self.plan.config.policy.mode.to_string(),
            idle_since: self.idle_since,
            waits_since: self.rare.as_ref().and_then(|rare| rare.waits_since),
            backend: match backend {
                Some((lease, attachment)) => Some((lease.save(Some(&self.session), saver)?, attachment)),
                None => None,
            },
        };
        let info = self.client.save(Some(&self.connection));
        Ok(saved::Client { info, connection, role: saved::Role::Relay(Box::new(relay)) })
    }

    pub fn load(
        saved: saved::Session,
        connection: Connection,
        client: Registered,
        plan: Arc<Plan>,
        loader: &mut Loader,
    ) -> io::Result<Frontend> {
        let cx = plan.context(&plan.config.server_database, Moment::now());
        let session = Session::load(client.id, client.pid(), saved, &cx, loader)?;
        client.set_parameters(session.parameters().clone());
        let mut front = Frontend::with_session(connection, client, plan, session);
        front.publish();
        Ok(front)
    }

    pub fn load_backend(
        &self,
        saved: saved::Backend,
        remote: Option<RemoteBackend>,
        loader: &mut Loader,
    ) -> io::Result<Box<Lease>> {
        Lease::load(saved, Some(&self.session), remote, &self.plan, loader)
    }

    pub fn join(&mut self, listener: &Arc<SharedListener>) {
        if let Some(listening) = self.rare.as_mut().and_then(|rare| rare.listening.as_mut()) {
            listening.join(listener, &self.client);
        }
    }
}
