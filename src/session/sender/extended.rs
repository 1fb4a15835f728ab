//! Parse, Bind, Describe, Execute and Close.

use super::Sender;
use crate::session::PinKind;
use crate::session::client::Judged;
use crate::session::execution::{Bound, Execution};
use crate::session::message::Message;
use crate::session::naming::Route;
use crate::session::requests::{Audience, Kind, Purpose};
use crate::sql::Effects;
use crate::stats::Count;
use crate::wire::request::{self, BIND, Bind, DESCRIBE, PARSE, PORTAL, Parse, STATEMENT};
use crate::wire::{HEADER_LEN, Header, Report};

impl<'a> Sender<'a> {
    #[inline]
    pub(super) fn parse(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let parse = Parse::read(message.body)?;
        if let Some(route) = self.gate(PinKind::of_parse(parse.name, message.is_whole(), self.cx.policy), PARSE) {
            return Ok(route);
        }
        let text = message.is_whole().then(|| parse.text()).transpose()?;
        let read = text.map(|text| (text, self.judge(text)));
        let binds_next = self.input.get(self.at + message.header.len) == Some(&BIND);
        Ok(self.naming().define(&parse, read, binds_next))
    }

    #[inline]
    pub(super) fn bind(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let bind = Bind::read(message.body)?;
        let (mut judged, mut statement) = (None, None);
        let route = self.naming().locate(bind.statement, |entry| {
            let is_read =
                Execution::is_notable(&entry.judged) || entry.judged.verdict.effects.contains(Effects::BEGINS);
            statement = is_read.then(|| entry.statement.clone());
            judged = Some(entry.judged.clone());
        });
        if matches!(route, Route::Held | Route::Replaced) {
            return Ok(route);
        }
        if let Some(route) = self.gate(judged.as_ref().and_then(|judged| PinKind::of(&judged.verdict)), BIND) {
            return Ok(route);
        }
        let judged = judged.unwrap_or_else(Judged::unseen);
        self.server.link.bound.retain(|bound| *bound.portal != *bind.portal);
        let text = statement.as_deref().map_or(&b""[..], |statement| statement.text());
        if Execution::is_notable(&judged) && !self.notable_bind(&bind, message.is_whole(), text, &judged) {
            return Ok(Route::Held);
        }
        Execution::guard_sequences(judged.verdict.effects, &mut self.server, self.cx);
        let link = &mut *self.server.link;
        Execution::record(&judged, text, false, link);
        link.last_bound = judged.verdict.effects;
        link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
        if let Route::Renamed(name) = route {
            let parts = [bind.portal, b"\0", name.bytes(), b"\0", bind.arguments];
            let len =
                HEADER_LEN + parts.iter().map(|part| part.len()).sum::<usize>() + message.header.len - message.len();
            let out = self.server.out.buffer();
            Header { tag: BIND, len }.put(out);
            for part in &parts {
                out.extend_from_slice(part);
            }
            self.cx.counters.add(Count::Binds, 1);
        }
        Ok(route)
    }

    /// Says whether the Bind can go now.
    #[cold]
    fn notable_bind(&mut self, bind: &Bind<'_>, is_whole: bool, text: &[u8], judged: &Judged) -> bool {
        if let Some(details) = judged.verdict.details.as_deref().filter(|details| !details.statements.is_empty()) {
            if !self.server.link.flow.changes.is_empty() {
                self.server.hold();
                return false;
            }
            self.naming().lend_named(details);
        }
        let parameters = is_whole.then(|| bind.parameters());
        let execution = Execution { judged, text, parameters: parameters.as_deref() };
        let task = execution.begin(self.session, self.server.link, self.cx, self.events);
        let restorations = execution.restorations(self.session);
        let link = &mut *self.server.link;
        if link.bound.len() >= Bound::MAX {
            link.bound.clear();
            link.doubt_about(Effects::PROBED);
        }
        link.bound.push(Bound { portal: bind.portal.into(), effects: judged.verdict.effects, task, restorations });
        true
    }

    #[inline]
    pub(super) fn execute(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let link = &mut *self.server.link;
        link.in_flight |= link.last_bound;
        link.lone_begin.note_execute();
        let portal = request::executed_portal(message.body)?;
        let Some(index) = link.bound.iter().position(|bound| *bound.portal == *portal) else {
            link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
            return Ok(Route::AsItIs);
        };
        let Bound { effects, task, restorations, .. } = link.bound.swap_remove(index);
        link.in_flight |= effects;
        link.flow.push(Kind::Extended, Audience::Client, Purpose::Execution(task));
        self.server.out.forward(self.at, message.len());
        for restoration in &restorations {
            self.server.assign(restoration);
        }
        if effects.intersects(Effects::COPY | Effects::DEALLOCATES) {
            self.server.hold();
        }
        Ok(Route::Replaced)
    }

    #[inline]
    pub(super) fn describe_or_close(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let route = match request::target(message.body)? {
            (PORTAL, _) => Route::AsItIs,
            (_, name) if message.header.tag == DESCRIBE => self.naming().locate(name, |_| {}),
            (_, name) => {
                self.naming().close(name, Audience::Client);
                Route::Replaced
            }
        };
        match route {
            Route::AsItIs => self.server.link.flow.push(Kind::Extended, Audience::Client, Purpose::None),
            Route::Renamed(name) => {
                self.server.target(DESCRIBE, STATEMENT, name.bytes(), Audience::Client, Purpose::None)
            }
            Route::Replaced | Route::Held => {}
        }
        Ok(route)
    }
}
