//! Every release must take over from the first. `version-1.cbor` is both sides of one of that release's takeovers, of
//! a holder, a waiter, a listener, a client with settings, one in a transaction, and the console. Never record it again.

use std::sync::Arc;

use crate::clock::Moment;
use crate::config::PoolMode;
use crate::saved::{Client, Hello, Loader, Message, Relay, Role, Transfer, VERSION};
use crate::session::{Context, Directory, Link, MemoryBudget, Pins, Policy, Registry, Session, Vars};
use crate::stats::{Count, Counters};
use crate::wire::reply::Status;

fn messages() -> Vec<Message> {
    let mut rest = &include_bytes!("version-1.cbor")[..];
    let hello: Hello = ciborium::from_reader(&mut rest).unwrap();
    assert_eq!(hello.format, VERSION);
    std::iter::from_fn(|| (!rest.is_empty()).then(|| ciborium::from_reader(&mut rest).unwrap())).collect()
}

fn transfers() -> Vec<Transfer> {
    let transfer = |message| if let Message::Transfer(transfer) = message { Some(*transfer) } else { None };
    messages().into_iter().filter_map(transfer).collect()
}

struct Nobody;

impl Directory for Nobody {
    fn role_of(&self, _: u32) -> Option<Box<str>> {
        None
    }

    fn has_shared_listener(&self) -> bool {
        false
    }
}

/// The client that has this `application_name`.
fn load(name: &str) -> (Session, Option<Link>) {
    let (mut loader, mut clients) = (Loader::default(), Vec::new());
    for transfer in transfers() {
        loader.add_shared(transfer.shared);
        clients.extend(transfer.clients);
    }
    let has_name =
        |client: &Client| Vars::load(&client.info.parameters).get(b"application_name") == Some(name.as_ref());
    let Client { info, role: Role::Relay(relay), .. } = clients.into_iter().find(has_name).unwrap() else { panic!() };
    let Relay { session, backend, pool_mode, .. } = *relay;
    let cx = Context {
        now: Moment::now(),
        policy: &Policy {
            mode: pool_mode.parse::<PoolMode>().unwrap(),
            probe_always: false,
            max_prepared_statements: 10,
            max_client_statements: 10,
            max_packet_size: 1 << 20,
            refuses_simple_queries: false,
        },
        catalog: &Arc::default(),
        registry: &Registry::new(Arc::new(MemoryBudget::default())),
        lock_names: &Arc::default(),
        counters: &Counters::default(),
        directory: &Nobody,
    };
    let session = Session::load(info.id, 0, session, &cx, &mut loader).unwrap();
    let link = backend.map(|(saved, _)| Link::load(saved.link, &saved.info, Some(&session), &cx, &mut loader).unwrap());
    (session, link)
}

#[test]
fn holder_has_its_pins_and_the_name_of_its_lock() {
    let link = load("holder").1.unwrap();
    assert_eq!(link.pins(), Pins::LOCK | Pins::TEMP);
    assert_eq!(link.holdings().lock().oldest_held().unwrap().name.as_deref(), Some(&b"nightly"[..]));
}

#[test]
fn waiter_is_blocked_in_its_transaction() {
    let link = load("waiter").1.unwrap();
    assert!(link.status() == Status::InTransaction && link.serves_request() && link.may_be_locking());
}

#[test]
fn client_has_its_settings_and_its_statement() {
    let (session, link) = load("tuned");
    assert_eq!(session.settings().get(b"work_mem"), Some(&b"7MB"[..]));
    assert_eq!(session.settings().get(b"app.tenant"), Some(&b"42"[..]));
    assert!(session.statement_count() == 1 && link.is_none());
}

#[test]
fn listener_comes_with_the_connection_that_feeds_it() {
    let subscription = load("listener").0.subscription().unwrap().clone();
    assert!(subscription.is_shared() && subscription.channels().iter().eq([b"jobs"]));
    assert!(transfers().into_iter().any(|transfer| transfer.shared_listener.is_some() && transfer.clients.len() == 1));
}

#[test]
fn censuses_have_the_counts_the_events_and_the_client_that_remains() {
    let censuses: Vec<_> = (messages().into_iter())
        .filter_map(|message| match message {
            Message::Go { census, .. } | Message::Census(census) => Some(census),
            _ => None,
        })
        .collect();
    let counters = Counters::default();
    counters.add_saved(&censuses[0].counts.iter().find(|counts| counts.database == "shop").unwrap().counters);
    assert_eq!(counters.read()[Count::Logins], 5);
    assert_eq!(censuses[0].events[0].kind, "wrong_unlock");
    assert_eq!(censuses.last().unwrap().clients.as_ref().unwrap().len(), 1);
}
