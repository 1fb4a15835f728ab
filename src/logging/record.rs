//! An event's message and its other fields, as text or as JSON.

use std::fmt::{self, Write as _};

use serde_json::Value;
use tracing::Event;
use tracing::field::{Field, Visit};

#[derive(Default)]
pub struct Record {
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Record {
    pub fn new(message: String) -> Record {
        Record { message, fields: Vec::new() }
    }

    pub fn of(event: &Event<'_>) -> Record {
        let mut record = Record::default();
        event.record(&mut record);
        record
    }

    /// The members of an object, without its braces.
    pub fn json(&self) -> String {
        let fields: String =
            self.fields.iter().map(|(name, value)| format!(",{}:{value}", Value::from(*name))).collect();
        format!("\"message\":{}{fields}", Value::from(self.message.as_str()))
    }

    /// Clients choose names and queries, so control characters are escaped: they could forge a line.
    pub fn text(&self) -> String {
        let mut raw = self.message.clone();
        for (name, value) in &self.fields {
            let _ = match value.as_str() {
                Some(word) if !word.is_empty() && !word.contains([' ', '"']) => write!(raw, " {name}={word}"),
                _ => write!(raw, " {name}={value}"),
            };
        }
        let mut text = String::with_capacity(raw.len());
        for c in raw.chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            field => self.fields.push(field),
        }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value);
    }
}
