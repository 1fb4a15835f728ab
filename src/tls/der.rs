//! Just enough DER to walk a certificate. Every read is checked; `None` means malformed.

use std::time::Duration;

use rustls::pki_types::UnixTime;

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The next element's tag and contents.
    pub fn any(&mut self) -> Option<(u8, &'a [u8])> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        self.0 = rest;
        Some((tag, contents))
    }

    /// The next element's contents. Consumes nothing if it has another tag.
    pub fn take(&mut self, tag: u8) -> Option<&'a [u8]> {
        if self.0.first() != Some(&tag) {
            return None;
        }
        self.any().map(|(_, contents)| contents)
    }

    pub fn enter(&mut self, tag: u8) -> Option<Self> {
        self.take(tag).map(Self)
    }

    /// The next element with its header.
    pub fn whole(&mut self, tag: u8) -> Option<&'a [u8]> {
        let start = self.0;
        self.take(tag)?;
        start.get(..start.len() - self.0.len())
    }

    /// A bit string that is a whole number of bytes.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        self.take(BIT_STRING)?.strip_prefix(&[0])
    }

    pub fn time(&mut self) -> Option<UnixTime> {
        let (tag, text) = self.any()?;
        let pairs = text.strip_suffix(b"Z")?.chunks(2).map(|pair| match *pair {
            [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(i64::from((tens - b'0') * 10 + (ones - b'0'))),
            _ => None,
        });
        let pairs: Vec<i64> = pairs.collect::<Option<_>>()?;
        let (year, rest) = match (tag, pairs.as_slice()) {
            (UTC_TIME, [year, rest @ ..]) => (year + if *year < 50 { 2000 } else { 1900 }, rest),
            (GENERALIZED_TIME, [century, year, rest @ ..]) => (century * 100 + year, rest),
            _ => return None,
        };
        let &[month @ 1..=12, day @ 1..=31, hour @ 0..=23, minute @ 0..=59, second @ 0..=59] = rest else {
            return None;
        };
        let seconds = ((days_since_1970(year, month, day) * 24 + hour) * 60 + minute) * 60 + second;
        Some(UnixTime::since_unix_epoch(Duration::from_secs(seconds.try_into().unwrap_or(0))))
    }
}

fn days_since_1970(year: i64, month: i64, day: i64) -> i64 {
    const DAYS_FROM_YEAR_0: i64 = 719_468;
    // Starting each year in March puts the leap day last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1 - DAYS_FROM_YEAR_0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_time_are_read() {
        let seconds = |der: &[u8]| Reader(der).time().map(|time| time.as_secs());
        assert_eq!(seconds(b"\x17\x0d700101000001Z"), Some(1));
        assert_eq!(seconds(b"\x17\x0d240229123456Z"), Some(1_709_210_096));
        assert_eq!(seconds(b"\x18\x0f21000301000000Z"), Some(4_107_542_400));
        assert_eq!(seconds(b"\x17\x0d241329123456Z"), None);
    }
}
