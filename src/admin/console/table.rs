//! A result, built a column at a time, so that each column's name, type and value stand on one line.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};

use crate::clock::Moment;
use crate::wire::put;

/// An OID and a length, as in `pg_type`.
type Type = (u32, i16);

const TEXT: Type = (25, -1);
const INT4: Type = (23, 4);
const INT8: Type = (20, 8);
const FLOAT8: Type = (701, 8);
const NUMERIC: Type = (1700, -1);

pub trait Value {
    const TYPE: Type;

    /// `None` is NULL.
    fn text(&self) -> Option<String>;
}

/// A counter, which may outgrow `bigint`.
pub struct Numeric(pub u64);

macro_rules! values {
    ($($type:ty => $sql:ident, |$value:ident| $text:expr;)+) => {$(
        impl Value for $type {
            const TYPE: Type = $sql;

            fn text(&self) -> Option<String> {
                let $value = self;
                Some($text)
            }
        }
    )+};
}

values! {
    str => TEXT, |text| text.into();
    String => TEXT, |text| text.clone();
    bool => INT4, |flag| u8::from(*flag).to_string();
    u16 => INT4, |number| number.to_string();
    u32 => INT4, |number| number.to_string();
    usize => INT4, |number| (*number).min(i32::MAX as usize).to_string();
    u64 => INT8, |number| number.to_string();
    Numeric => NUMERIC, |number| number.0.to_string();
    Duration => FLOAT8, |time| format!("{}.{:03}", time.as_secs(), time.subsec_millis());
    Moment => TEXT, |at| humantime::format_rfc3339_seconds(at.wall_time()).to_string().replace('T', " ").replace('Z', " UTC");
}

impl<V: Value + ?Sized> Value for &V {
    const TYPE: Type = V::TYPE;

    fn text(&self) -> Option<String> {
        V::text(self)
    }
}

impl<V: Value> Value for Option<V> {
    const TYPE: Type = V::TYPE;

    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

pub struct Table<'a, R> {
    rows: &'a [R],
    fields: Vec<FieldDescription>,
    /// For each row, its columns so far.
    encoded: Vec<BytesMut>,
}

impl<'a, R> Table<'a, R> {
    pub fn of(rows: &'a [R]) -> Self {
        Table { rows, fields: Vec::new(), encoded: vec![BytesMut::new(); rows.len()] }
    }

    pub fn column<V: Value>(mut self, name: &str, value: impl Fn(&'a R) -> V) -> Self {
        let (oid, len) = V::TYPE;
        self.fields.push(FieldDescription::new(name.into(), 0, 0, oid, len, -1, 0));
        for (row, encoded) in self.rows.iter().zip(&mut self.encoded) {
            let text = value(row).text();
            encoded.put_i32(text.as_ref().map_or(-1, |text| text.len() as i32));
            encoded.put_slice(text.unwrap_or_default().as_bytes());
        }
        self
    }

    pub fn put(self, out: &mut BytesMut) {
        let width = self.fields.len() as i16;
        put(out, RowDescription::new(self.fields));
        for row in self.encoded {
            put(out, DataRow::new(row, width));
        }
    }
}
