//! Parse, Bind, Describe, Execute and Close.

use super::Sender;
use crate::session::PinKind;
use crate::session::execution::Execution;
use crate::session::link::{Audience, Bound, Kind, Purpose};
use crate::session::message::Message;
use crate::session::prepared::{Found, Route};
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
        // At the Bind, that would destroy the unnamed statement.
        if self.session.is_subscription_shared()
            && read.as_ref().is_none_or(|(_, judged)| binds_next && !self.is_plain_read(PARSE, judged))
        {
            return Ok(self.recall_subscription());
        }
        // By its Bind, this would be part of its transaction.
        if let Some((text, judged)) = read.as_ref().filter(|_| !self.server.link.flow.is_unsynced()) {
            if self.server.link.visit.may_leave() && self.leaves(message, judged, text) {
                return Ok(Route::Held);
            } else if let Some(route) = self.hide_leftovers(PARSE, judged) {
                return Ok(route);
            }
        }
        Ok(self.naming().define(&parse, read, binds_next))
    }

    #[inline]
    pub(super) fn bind(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let bind = Bind::read(message.body)?;
        let found = match self.naming().find(bind.statement) {
            Ok(found) => found,
            Err(route) => return Ok(route),
        };
        if let Some(route) = self.admit(message, &found.judged, found.text()) {
            return Ok(route);
        }
        let route = self.naming().reach(bind.statement, &found);
        if matches!(route, Route::Held | Route::Replaced) {
            return Ok(route);
        }
        self.server.link.transaction.take_portal(bind.portal);
        if Execution::is_notable(&found.judged)
            && let Err(route) = self.notable_bind(&bind, message.is_whole(), &found)
        {
            return Ok(route);
        }
        let link = &mut *self.server.link;
        Execution::record(&found.judged, found.text(), false, link);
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

    /// `Err` says what has become of the Bind, if it cannot go now.
    #[cold]
    fn notable_bind(&mut self, bind: &Bind<'_>, is_whole: bool, found: &Found) -> Result<(), Route> {
        let parameters = is_whole.then(|| bind.parameters());
        let execution = Execution { judged: &found.judged, text: found.text(), parameters: parameters.as_deref() };
        let signal = self.permit_signal(BIND, &execution)?;
        self.outdate_plans(BIND, &found.judged);
        let mut task = execution.begin(self.session, self.server.link, self.cx, self.events);
        task.signal = signal;
        let (link, restorations) = (&mut *self.server.link, execution.restorations(self.session));
        let bound = Bound { portal: bind.portal.into(), effects: found.judged.verdict.effects, task, restorations };
        link.transaction.bind(bound, &mut link.residue);
        Ok(())
    }

    #[inline]
    pub(super) fn execute(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let link = &mut *self.server.link;
        link.transaction.note_run();
        let bound = link.transaction.take_portal(request::executed_portal(message.body)?);
        link.flow.note_execute(bound.as_ref().map_or(Effects::empty(), |bound| bound.effects));
        let Some(Bound { effects, task, restorations, .. }) = bound else {
            link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
            return Ok(Route::AsItIs);
        };
        link.flow.push(Kind::Extended, Audience::Client, Purpose::Execution(task));
        self.server.out.forward(self.at, message.len());
        for restoration in &restorations {
            self.server.assign(restoration, Audience::ClientOnError);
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
            (_, name) if message.header.tag == DESCRIBE => match self.naming().find(name) {
                Ok(found) => self.naming().reach(name, &found),
                Err(route) => route,
            },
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
