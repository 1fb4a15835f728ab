//! When a client's notifications count as seen.
//!
//! One that is committed while its listener is idle may come at once, or after the listener's next transaction.
//! So each counts at the first idle ReadyForQuery that follows it, by which it must have come.

use rig::Message;

#[derive(Default)]
pub struct Inbox {
    unseen: Vec<String>,
    in_transaction: bool,
    /// One has come since a ReadyForQuery that left a transaction open.
    interrupted: bool,
}

impl Inbox {
    /// The facts that `message` settles.
    pub fn read(&mut self, message: &Message, cancel_key: &[u8]) -> Vec<String> {
        match (message.kind, message.body.as_slice()) {
            (b'A', body) => {
                let (pid, strings) = body.split_at(4);
                // Pids differ between runs, but a client knows its own by its cancel key.
                let sender = if cancel_key.starts_with(pid) { "own" } else { "another's" };
                // As bytes, since the encoding matters.
                let strings: Vec<_> = strings.split(|&byte| byte == 0).map(<[u8]>::escape_ascii).collect();
                self.unseen.push(format!("{sender} {}: {}", strings[0], strings[1]));
                self.interrupted |= self.in_transaction;
                Vec::new()
            }
            (b'Z', b"I") => std::mem::take(self).unseen,
            (b'Z', _) => {
                self.in_transaction = true;
                if self.interrupted { vec!["a notification inside a transaction".to_owned()] } else { Vec::new() }
            }
            _ => Vec::new(),
        }
    }
}
