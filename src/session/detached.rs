//! A client that has no backend: what can be answered without one, and what kind of one it needs.

use aws_lc_rs::digest;
use bytes::BytesMut;

use super::client::Judged;
use super::message::{Message, runs_alone};
use super::prepared::{Entry, Stamp};
use super::{Context, HomeNeed, Note, PinKind, Session, Signal};
use crate::sql::{CallSite, Command, Effects, Verdict};
use crate::stats::Count;
use crate::wire::reply::{self, CLOSE_COMPLETE, PARSE_COMPLETE, Status};
use crate::wire::request::{self, *};
use crate::wire::{Report, put_frame};

/// A statement with none of these, and no details, takes any backend.
const NEEDS_MORE: Effects = HomeNeed::EFFECTS.union(Effects::READS_SEQUENCE);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Demand {
    /// The first statement needs a pin permit.
    pub pin: Option<PinKind>,
    /// It does nothing but wait for a lock. Equal values wait for the same one.
    pub blocking_call: Option<u64>,
    /// It asks for `currval` or `lastval`, which only the backend that the client last had can give.
    pub reads_sequence: bool,
    pub signal: Option<Signal>,
    pub home: HomeNeed,
    /// It has been on the wrong server already.
    pub is_sent_home: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Examined {
    NeedsInput,
    Terminated,
    NeedsBackend(Demand),
}

/// Answers what it can at the start of `input`, and returns how much of it that was.
#[inline]
pub fn examine(
    session: &mut Session,
    cx: &Context<'_>,
    input: &[u8],
    to_client: &mut BytesMut,
) -> Result<(usize, Examined), Report> {
    let mut at = 0;
    loop {
        let dropped = (session.unwanted as usize).min(input.len() - at);
        (at, session.unwanted) = (at + dropped, session.unwanted - dropped as u32);
        let Some(message) = Message::read(&input[at..], session, cx.policy)? else {
            return Ok((at, Examined::NeedsInput));
        };
        match message.header.tag {
            TERMINATE => return Ok((at, Examined::Terminated)),
            // What has been committed must come first, and that takes a flush.
            SYNC if session.subscription.is_some() && !session.skipping => {
                return Ok((at, Examined::NeedsBackend(Demand::default())));
            }
            SYNC => {
                session.skipping = false;
                reply::put_ready(to_client, Status::Idle);
            }
            FLUSH | COPY_DATA | COPY_DONE | COPY_FAIL => {}
            _ if session.skipping => {}
            CLOSE => {
                if let (STATEMENT, name) = request::target(message.body)? {
                    session.statements().set(name.into(), None);
                }
                put_frame(to_client, CLOSE_COMPLETE, &[]);
            }
            _ => {
                if let Some(demand) = demand(session, cx, message, &input[at + message.len()..], Some(to_client))? {
                    let demand = match &session.postponed {
                        None => demand,
                        Some(postponed) if postponed.is_refused() => Demand::default(),
                        Some(_) => Demand { pin: demand.pin.map(|kind| kind.max(PinKind::Lock)), ..demand },
                    };
                    session.review_profile(cx);
                    let is_sent_home = std::mem::take(&mut session.is_sent_home);
                    return Ok((at, Examined::NeedsBackend(Demand { is_sent_home, ..demand })));
                }
            }
        }
        session.unwanted = message.header.len as u32;
    }
}

/// What the message at the start of `input` would need, were its client without a backend.
pub fn foresee(session: &mut Session, cx: &Context<'_>, input: &[u8]) -> Demand {
    let Ok(Some(message)) = Message::read(input, session, cx.policy) else { return Demand::default() };
    demand(session, cx, message, &input[message.len()..], None).ok().flatten().unwrap_or_default()
}

/// `None` if the message has been answered, which only one with a `to_client` may be.
#[inline]
fn demand(
    session: &mut Session,
    cx: &Context<'_>,
    message: Message<'_>,
    following: &[u8],
    to_client: Option<&mut BytesMut>,
) -> Result<Option<Demand>, Report> {
    let (text, parse) = match message.header.tag {
        QUERY if message.is_whole() && !cx.policy.refuses_simple_queries => (request::query_text(message.body)?, None),
        PARSE if message.is_whole() => Parse::read(message.body).and_then(|parse| Ok((parse.text()?, Some(parse))))?,
        // Nothing could stop a lock call in either, once it is elsewhere.
        PARSE | FUNCTION_CALL => {
            let pin = PinKind::of_parse(b"", false, cx.policy).filter(|_| message.header.tag == PARSE);
            return Ok(Some(Demand { pin, home: HomeNeed::Lock, ..Demand::default() }));
        }
        BIND => {
            let bind = Bind::read(message.body)?;
            let demand =
                |entry: &mut Entry| of_bind(&entry.judged().verdict, entry.statement().text(), &bind, following, cx);
            return Ok(Some(session.statement(bind.statement).map(demand).unwrap_or_default()));
        }
        QUERY => return Ok(Some(Demand { home: HomeNeed::Maybe, ..Demand::default() })),
        _ => return Ok(Some(Demand::default())),
    };
    let judged = session.examined.take().unwrap_or_else(|| Judged::new(text, session.dialect, cx));
    let (verdict, parse_name) = (&judged.verdict, parse.as_ref().map(|parse| parse.name));
    let demand = match parse {
        _ if verdict.details.is_none() && !verdict.effects.intersects(NEEDS_MORE) => Demand::default(),
        None if session.postponed.is_none() && to_client.is_some_and(|out| answer_locally(session, verdict, out)) => {
            cx.counters.add(Count::Queries, 1);
            return Ok(None);
        }
        None => of_statement(verdict, Some([text, b""]), cx),
        Some(parse) => {
            let mut rest = following;
            let next = take(&mut rest, session, cx, |tag| tag == DESCRIBE).filter(|message| message.header.tag == BIND);
            let bind =
                next.and_then(|message| Bind::read(message.body).ok()).filter(|bind| bind.statement == parse.name);
            let only_prepares = Demand { pin: None, ..of_statement(verdict, None, cx) };
            bind.map_or(only_prepares, |bind| of_bind(verdict, text, &bind, rest, cx))
        }
    };
    session.examined = Some(judged);
    let pin = demand.pin.or_else(|| PinKind::of_parse(parse_name?, true, cx.policy));
    Ok(Some(Demand { pin, ..demand }))
}

/// Takes the next whole message that `skips` does not pass over.
fn take<'a>(
    input: &mut &'a [u8],
    session: &Session,
    cx: &Context<'_>,
    skips: impl Fn(u8) -> bool,
) -> Option<Message<'a>> {
    loop {
        let message = Message::read(input, session, cx.policy).ok()?.filter(Message::is_whole)?;
        *input = &input[message.len()..];
        if !skips(message.header.tag) {
            return Some(message);
        }
    }
}

#[inline]
fn of_bind(verdict: &Verdict, text: &[u8], bind: &Bind<'_>, following: &[u8], cx: &Context<'_>) -> Demand {
    // More work in the segment would keep others parked after the call has returned.
    let is_alone = verdict.details.is_some() && runs_alone(following, |tag| tag == SYNC || tag == FLUSH);
    let is_signal = is_alone && matches!(verdict.command(), Some(Command::Signal { .. }));
    let signal = if is_signal { Signal::of(verdict, &bind.parameters()) } else { None };
    Demand { signal, ..of_statement(verdict, is_alone.then_some([text, bind.arguments]), cx) }
}

#[inline]
fn of_statement(verdict: &Verdict, bytes: Option<[&[u8]; 2]>, cx: &Context<'_>) -> Demand {
    let parks = verdict.effects.contains(Effects::BLOCKS) && verdict.lone_call().is_some_and(CallSite::is_repeatable);
    Demand {
        pin: PinKind::of(verdict, cx),
        blocking_call: bytes.filter(|_| parks).map(call_id),
        reads_sequence: verdict.effects.contains(Effects::READS_SEQUENCE),
        signal: bytes.and_then(|_| Signal::of(verdict, &[])),
        home: HomeNeed::of(verdict, cx),
        is_sent_home: false,
    }
}

/// Every process gives the same, so that a line of waiters outlasts an upgrade.
fn call_id([text, arguments]: [&[u8]; 2]) -> u64 {
    let mut digest = digest::Context::new(&digest::SHA256);
    for part in [text, b"\0", arguments] {
        digest.update(part);
    }
    digest.finish().as_ref().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// What to show operators for the blocking call at the start of `input`.
pub fn waiting_call(session: &mut Session, cx: &Context<'_>, mut input: &[u8]) -> Option<Note> {
    let first = take(&mut input, session, cx, |_| false)?;
    let bind =
        if first.header.tag == BIND { Some(first) } else { take(&mut input, session, cx, |tag| tag == DESCRIBE) };
    let bind = bind.filter(|_| first.header.tag != QUERY).and_then(|message| Bind::read(message.body).ok());
    let dialect = session.dialect;
    let text = match first.header.tag {
        QUERY => request::query_text(first.body).ok()?,
        PARSE => Parse::read(first.body).ok()?.text().ok()?,
        _ => session.statement(bind.as_ref()?.statement)?.statement().text(),
    };
    let parameters = bind.map(|bind| bind.parameters()).unwrap_or_default();
    let call = Judged::new(text, dialect, cx).verdict.lone_call()?.resolve(&parameters, dialect.is_utf8());
    Some(Note::new(Some(&call), Note::shorten(text), cx.now))
}

/// A client with no backend has nothing to discard but what the proxy carries.
fn answer_locally(session: &mut Session, verdict: &Verdict, to_client: &mut BytesMut) -> bool {
    if session.subscription.is_some() {
        return false;
    } else if verdict.command() != Some(&Command::DiscardAll) {
        return deallocate_locally(session, verdict, false, Status::Idle, to_client);
    }
    let origin = session.origin.clone();
    // Only the server knows its parameters as they are without a login trigger.
    if !origin.triggered().is_empty() {
        return false;
    }
    session.statements = None;
    session.set_settings(origin.settings().clone());
    session.visits = session.visits.wrapping_add(1);
    reply::put_complete(to_client, "DISCARD ALL");
    session.tell(origin.parameters(), to_client);
    reply::put_ready(to_client, Status::Idle);
    true
}

/// Answers a Query that only drops carried statements, and says whether it was one.
pub(super) fn deallocate_locally(
    session: &mut Session,
    verdict: &Verdict,
    backend_has_some: bool,
    status: Status,
    to_client: &mut BytesMut,
) -> bool {
    match verdict.command() {
        Some(Command::DeallocateAll) if !backend_has_some => {
            session.statements = None;
            reply::put_complete(to_client, "DEALLOCATE ALL");
        }
        Some(Command::Deallocate(name))
            if !name.is_empty() && session.statement(name).is_some_and(|entry| entry.is_carried()) =>
        {
            session.statements().set(name.clone(), None);
            session.drop_unnamed();
            reply::put_complete(to_client, "DEALLOCATE");
        }
        _ => return false,
    }
    reply::put_ready(to_client, status);
    true
}

/// Accepts a lone Parse that a server has accepted before, and returns its length. This is for when no
/// backend is free: a client such as pgbench prepares in the thread that must end the other transactions.
pub fn prepare_locally(
    session: &mut Session,
    cx: &Context<'_>,
    input: &[u8],
    to_client: &mut BytesMut,
) -> Option<usize> {
    let mut rest = input;
    let message = Message::read(input, session, cx.policy).ok()?.filter(|message| message.header.tag == PARSE)?;
    take(&mut rest, session, cx, |tag| tag == PARSE)
        .filter(|next| next.header.tag == SYNC && input.len() - rest.len() == message.len() + next.len())?;
    let parse = Parse::read(message.body).ok()?;
    let is_new =
        session.postponed.is_none() && !parse.name.is_empty() && session.statements().get(parse.name).is_none();
    (is_new && cx.policy.carries_statements() && cx.registry.knows(parse.definition, &session.settings, &session.told))
        .then_some(())?;
    session.statements().check_room(0, cx.policy.max_client_statements).ok()?;
    let is_private = session.examined.as_ref()?.is_personal();
    let statement = cx.registry.create(&parse, parse.text().ok()?.len(), session.dialect, is_private).ok()?;
    statement.freeze(&session.settings, &session.told);
    let entry = Entry::new(statement, session.examined.take()?, true, Stamp::next());
    session.statements().set(parse.name.into(), Some(entry));
    cx.counters.add(Count::ClientParses, 1);
    put_frame(to_client, PARSE_COMPLETE, &[]);
    Some(message.len())
}

/// Fails the request at the start of `input`, which [`examine`] then passes over. `Err` is a FATAL.
pub fn refuse(
    session: &mut Session,
    cx: &Context<'_>,
    input: &[u8],
    error: Report,
    to_client: &mut BytesMut,
) -> Result<(), Report> {
    session.has_signalled = false;
    if let Some(postponed) = &mut session.postponed {
        return postponed.refuse(error);
    }
    let Some(message) = Message::read(input, session, cx.policy)? else { return Ok(()) };
    let begins = session.examined.take().is_some_and(|judged| judged.verdict.effects.contains(Effects::BEGINS));
    let is_simple = matches!(message.header.tag, QUERY | FUNCTION_CALL);
    // What is pipelined behind a BEGIN must not run outside its transaction.
    if begins && is_simple && input.len() > message.header.len {
        return Err(error.into_fatal());
    }
    error.put(to_client);
    session.unwanted = message.header.len as u32;
    session.skipping = !is_simple;
    if is_simple {
        reply::put_ready(to_client, Status::Idle);
    }
    Ok(())
}
