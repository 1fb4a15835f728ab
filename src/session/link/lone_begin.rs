//! The BEGIN that is all that a backend has been sent in its transaction.

use crate::sql::Effects;

/// No BEGIN is longer, but for its comments.
const MAX_LEN: usize = 1024;

#[derive(Debug, Default)]
pub struct LoneBegin {
    /// Empty if there is none.
    text: Vec<u8>,
    has_run: bool,
}

/// The statement, if the text is a BEGIN and no more.
pub fn lone_begin(effects: Effects, text: &[u8]) -> Option<&str> {
    if !effects.contains(Effects::BEGINS) || text.len() > MAX_LEN {
        return None;
    }
    let text = str::from_utf8(text).ok()?.trim_end().trim_end_matches(';');
    (!text.is_empty() && !text.contains(';')).then_some(text)
}

impl LoneBegin {
    /// For every statement. `text` is given for the first since the backend settled.
    #[inline]
    pub fn note_statement(&mut self, effects: Effects, text: Option<&[u8]>) {
        self.forget();
        if let Some(text) = text.filter(|text| effects.contains(Effects::BEGINS) && text.len() <= MAX_LEN) {
            self.text.extend_from_slice(text);
            self.has_run = false;
        }
    }

    pub fn note_run(&mut self) {
        self.has_run = true;
    }

    pub fn forget(&mut self) {
        self.text.clear();
    }

    pub fn text(&self) -> Option<&str> {
        lone_begin(Effects::BEGINS, &self.text).filter(|_| self.has_run)
    }
}
