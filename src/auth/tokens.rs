//! The line syntax of HBA and ident files: fields apart by spaces, each a comma-separated list.

use super::file;

#[derive(Debug)]
pub struct Token {
    pub text: String,
    quoted: bool,
}

impl Token {
    /// The text, unless quoting has taken any special meaning from it.
    pub fn keyword(&self) -> Option<&str> {
        (!self.quoted).then_some(&self.text)
    }
}

pub struct Fields(std::vec::IntoIter<Vec<Token>>);

impl Fields {
    pub fn split(line: &[u8]) -> Result<Self, String> {
        let mut fields: Vec<Vec<Token>> = Vec::new();
        let mut after_comma = false;
        let mut rest = line;
        loop {
            rest = rest.trim_ascii_start();
            match rest {
                [] | [b'#', ..] => return Ok(Self(fields.into_iter())),
                [b',', tail @ ..] => {
                    after_comma = true;
                    rest = tail;
                }
                _ => {
                    let (token, tail) = token(rest)?;
                    match fields.last_mut() {
                        Some(list) if after_comma => list.push(token),
                        _ => fields.push(vec![token]),
                    }
                    after_comma = false;
                    rest = tail;
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_slice().is_empty()
    }

    pub fn list(&mut self, what: &str) -> Result<Vec<Token>, String> {
        self.0.next().ok_or_else(|| format!("the {what} is missing"))
    }

    pub fn one(&mut self, what: &str) -> Result<Token, String> {
        let [token] = self.list(what)?.try_into().map_err(|_| format!("the {what} cannot be a list"))?;
        Ok(token)
    }
}

/// A quoted part can follow a bare one, as in `map="a b"` and `@"a file"`.
fn token(text: &[u8]) -> Result<(Token, &[u8]), String> {
    let bare = text.iter().take_while(|b| !b.is_ascii_whitespace() && !b",#\"".contains(b)).count();
    let (bare, mut rest) = text.split_at(bare);
    let mut value = bare.to_vec();
    if rest.starts_with(b"\"") {
        let (inner, tail) = file::quoted(rest).ok_or("a double quote is not closed")?;
        value.extend(inner);
        rest = tail;
    }
    Ok((Token { text: file::name(value)?, quoted: bare.is_empty() }, rest))
}
