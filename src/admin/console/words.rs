//! Splits a Query into statements, and those into words.

use super::refusal;
use crate::wire::Report;

/// Quotes are taken off, comments and empty statements are left out, and `=` is a word by itself.
pub fn split(mut text: &str) -> Result<Vec<Vec<String>>, Report> {
    let (mut statements, mut words) = (Vec::new(), Vec::new());
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { break };
        let rest = &text[first.len_utf8()..];
        text = match first {
            ';' => {
                statements.push(std::mem::take(&mut words));
                rest
            }
            '-' if rest.starts_with('-') => rest.split_once('\n').map_or("", |(_, after)| after),
            '/' if rest.starts_with('*') => rest[1..].split_once("*/").ok_or_else(|| unterminated("comment"))?.1,
            '\'' | '"' => {
                let (word, after) = unquote(rest, first).ok_or_else(|| unterminated("quotation"))?;
                words.push(word);
                after
            }
            _ => {
                let ends_word = |next: char| first == '=' || next.is_whitespace() || ";='\"".contains(next);
                let (word, after) = text.split_at(first.len_utf8() + rest.find(ends_word).unwrap_or(rest.len()));
                words.push(word.into());
                after
            }
        };
    }
    statements.push(words);
    statements.retain(|words| !words.is_empty());
    Ok(statements)
}

/// `text` follows the opening quote. A doubled quote stands for itself.
fn unquote(mut text: &str, quote: char) -> Option<(String, &str)> {
    let mut word = String::new();
    loop {
        let (part, after) = text.split_once(quote)?;
        word.push_str(part);
        let Some(after) = after.strip_prefix(quote) else { return Some((word, after)) };
        word.push(quote);
        text = after;
    }
}

fn unterminated(what: &str) -> Report {
    refusal(format!("invalid command: a {what} is not closed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hide_separators_and_comments_vanish() {
        let text = "/* a; */ set x='it''s; --' ;; -- note\nkill_lock \"my db\" -1,2;";
        assert_eq!(split(text).unwrap(), [vec!["set", "x", "=", "it's; --"], vec!["kill_lock", "my db", "-1,2"]]);
        assert!(split("pause 'open").is_err() && split("/*/").is_err());
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_split_or_refused(text in "[ ;='\"/*a\né-]{0,24}") {
            _ = split(&text);
        }
    }
}
