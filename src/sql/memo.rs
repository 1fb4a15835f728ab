//! Remembers how long statements begin. An ORM sends the same few, or the same long list of columns
//! with another WHERE, and comparing bytes is many times faster than lexing them.

use std::hash::BuildHasher;

use super::{Analyzer, Dialect, Effects, Verdict, Vocabulary, analyze};

const SLOTS: usize = 256;
/// Shorter text is lexed as fast as it is found. This much of longer text chooses its slot.
const MIN_LEN: usize = 192;
const MAX_LEN: usize = 8 << 10;

#[derive(Debug)]
struct Start {
    version: u64,
    dialect: Dialect,
    text: Vec<u8>,
    /// The analysis of `text`, up to `used`.
    analyzer: Analyzer,
    used: usize,
    /// The verdict on a statement that ends where `text` does.
    verdict: Option<Verdict>,
}

#[derive(Debug, Default)]
pub struct Memo {
    slots: Vec<Option<Box<Start>>>,
    hasher: foldhash::fast::RandomState,
}

impl Memo {
    /// As [`analyze`]. `version` must differ whenever `vocabulary` does.
    #[inline]
    pub fn analyze(&mut self, text: &[u8], dialect: Dialect, vocabulary: &Vocabulary, version: u64) -> Verdict {
        let remembered = (text.len() >= MIN_LEN).then(|| self.resume(text, dialect, vocabulary, version));
        // The value of a string that spans the two parts is lost, and only inert text can do without.
        remembered
            .filter(|verdict| !verdict.effects.intersects(Effects::PROBED | Effects::PERMANENT))
            .unwrap_or_else(|| analyze(text, dialect, vocabulary))
    }

    fn resume(&mut self, text: &[u8], dialect: Dialect, vocabulary: &Vocabulary, version: u64) -> Verdict {
        self.slots.resize_with(SLOTS, || None);
        let slot = &mut self.slots[self.hasher.hash_one((&text[..MIN_LEN], version)) as usize % SLOTS];
        let mut start = match slot.take().filter(|start| (start.version, start.dialect) == (version, dialect)) {
            Some(start) if text.starts_with(&start.text) => start,
            other => {
                let shared =
                    other.map_or(0, |start| start.text.iter().zip(text).take_while(|(old, new)| old == new).count());
                let text = &text[..if shared >= MIN_LEN { shared } else { text.len().min(MAX_LEN) }];
                let mut analyzer = Analyzer::new(dialect);
                Box::new(Start {
                    version,
                    dialect,
                    used: analyzer.feed(text, false, vocabulary),
                    analyzer,
                    text: text.into(),
                    verdict: None,
                })
            }
        };
        let is_all = text.len() == start.text.len();
        let verdict = start.verdict.clone().filter(|_| is_all).unwrap_or_else(|| {
            let mut analyzer = start.analyzer.clone();
            analyzer.feed(&text[start.used..], true, vocabulary);
            analyzer.finish(vocabulary)
        });
        start.verdict = start.verdict.or_else(|| is_all.then(|| verdict.clone()));
        *slot = Some(start);
        verdict
    }
}
