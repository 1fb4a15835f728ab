//! Finds the words that a date or time type turns into a moment when a statement is parsed.

use super::token::Text;

const WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];

/// The pairs of neighbouring bytes that one vector instruction compares.
const PAIRS: usize = 16;

/// Whether the constant may have one of them, alone or in an array, a range or a row.
#[inline]
pub fn may_name_moment(text: Text<'_>) -> bool {
    match text {
        Text::Long => true,
        Text::Escaped(raw) if raw.contains(&b'\\') => has_code(raw) || has_word(unescaped(raw)),
        Text::Dollar(raw) | Text::Standard(raw) | Text::Escaped(raw) => {
            has_ending(raw) && has_word(raw.iter().copied())
        }
    }
}

/// Every one of the words ends in "ow" or "ay".
#[inline]
fn has_ending(mut raw: &[u8]) -> bool {
    while let Some(block) = raw.first_chunk() {
        if block_has_ending(block) {
            return true;
        }
        raw = &raw[PAIRS..];
    }
    let mut last = [0; PAIRS + 1];
    last[..raw.len()].copy_from_slice(raw);
    block_has_ending(&last)
}

/// This has one length and no branch, so that it is compiled to a few vector instructions.
#[inline]
fn block_has_ending(block: &[u8; PAIRS + 1]) -> bool {
    block.iter().zip(&block[1..]).fold(false, |found, (&before, &last)| {
        let (letter, last, is_quoting) = (before | 0x20, last | 0x20, (before == b'"') | (before == b'\\'));
        found | (last == b'w') & ((letter == b'o') | is_quoting) | (last == b'y') & ((letter == b'a') | is_quoting)
    })
}

/// In an array or a row, quotes and backslashes may stand between the letters.
#[inline(never)]
fn has_word(value: impl Iterator<Item = u8>) -> bool {
    let (mut word, mut len) = ([0; "yesterday".len()], 0);
    for byte in value.filter(|byte| !matches!(byte, b'"' | b'\\')).chain([b' ']) {
        if byte.is_ascii_alphabetic() {
            if let Some(letter) = word.get_mut(len) {
                *letter = byte.to_ascii_lowercase();
            }
            len += 1;
        } else if word.get(..std::mem::take(&mut len)).is_some_and(|word| WORDS.contains(&word)) {
            return true;
        }
    }
    false
}

/// Each byte, and whether a backslash escapes it.
fn escapes(raw: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    raw.iter().scan(false, |is_next_escaped, &byte| {
        let is_escaped = *is_next_escaped;
        *is_next_escaped = byte == b'\\' && !is_escaped;
        Some((byte, is_escaped))
    })
}

/// Whether some character is given by its number.
fn has_code(raw: &[u8]) -> bool {
    escapes(raw).any(|escape| matches!(escape, (b'0'..=b'9' | b'x' | b'u' | b'U' | b'+', true)))
}

fn unescaped(raw: &[u8]) -> impl Iterator<Item = u8> {
    escapes(raw).map(|escape| match escape {
        (b'b' | b'f' | b'n' | b'r' | b't' | b'v', true) => b' ',
        (byte, _) => byte,
    })
}
