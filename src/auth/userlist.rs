//! The `auth_file`: one `"name" "secret"` pair to a line.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use super::Credential;
use super::file::{self, FileError};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserList(HashMap<String, Credential>);

/// Why a file could not be read to its end.
#[derive(Debug)]
pub struct Flaw {
    pub error: FileError,
    /// The same for as long as the unread part of the file is.
    pub id: u64,
}

impl Flaw {
    fn new(error: FileError, path: &Path, text: &[u8]) -> Self {
        let good_lines = if let FileError::Line { line, .. } = error { line - 1 } else { 0 };
        let unread = text.splitn(good_lines + 1, |&byte| byte == b'\n').last();
        let mut hasher = DefaultHasher::new();
        (path, unread).hash(&mut hasher);
        Self { error, id: hasher.finish() }
    }
}

impl UserList {
    /// As in PgBouncer, the users above a flaw count, and those below it do not.
    pub fn load(path: &Path) -> (Self, Option<Flaw>) {
        match file::read(path) {
            Ok(text) => Self::parse(&text, path),
            Err(error) => (Self::default(), Some(Flaw::new(error, path, &[]))),
        }
    }

    /// `path` is only for error messages. Of two lines for one user, the later counts.
    pub fn parse(text: &[u8], path: &Path) -> (Self, Option<Flaw>) {
        let mut users = HashMap::new();
        let outcome = file::each_line(text, path, |line, number| {
            if matches!(line, [b';' | b'#', ..]) {
                return Ok(());
            }
            let (name, rest) = file::quoted(line).ok_or("expected a user name in double quotes")?;
            // Anything between or after the two values is ignored, as in PgBouncer.
            let (secret, _) = memchr::memchr(b'"', rest)
                .and_then(|quote| file::quoted(rest.get(quote..)?))
                .ok_or("expected a password in double quotes after the user name")?;
            match file::name(name) {
                Ok(name) => _ = users.insert(name, Credential::parse(&secret)),
                Err(problem) => tracing::warn!("{} line {number}: {problem}; it is passed over", path.display()),
            }
            Ok(())
        });
        (Self(users), outcome.err().map(|error| Flaw::new(error, path, text)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, user: &str) -> Option<&Credential> {
        self.0.get(user)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Credential)> {
        self.0.iter().map(|(user, credential)| (user.as_str(), credential))
    }
}

impl FromIterator<(String, Credential)> for UserList {
    fn from_iter<I: IntoIterator<Item = (String, Credential)>>(users: I) -> Self {
        Self(users.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &[u8]) -> Result<UserList, String> {
        match UserList::parse(text, Path::new("users.txt")) {
            (users, None) => Ok(users),
            (_, Some(flaw)) => Err(flaw.error.to_string()),
        }
    }

    #[test]
    fn an_untidy_file_loads_like_a_clean_one() {
        let untidy = b"\xef\xbb\xbf; note\r\n\r\n\t\"ann\"\t\"one\"  \r\n# note\r\n\"bob\" \"\" \"extra\"";
        assert_eq!(parse(untidy).unwrap(), parse(b"\"ann\" \"one\"\n\"bob\" \"\"\n").unwrap());
    }

    #[test]
    fn passwords_keep_their_exact_bytes() {
        let users = parse(b"\"a\"\"b\" \" \"\";#\"\"\"\n\"c\" \"old\"\n\"c\" \"caf\xe9\"").unwrap();
        assert_eq!(users.get("a\"b").unwrap().password().unwrap(), b" \";#\"");
        assert_eq!(users.get("c").unwrap().password().unwrap(), b"caf\xe9");
    }

    #[test]
    fn a_name_in_another_encoding_spoils_only_its_own_line() {
        assert_eq!(parse(b"\"zo\xeb\" \"one\"\n\"bob\" \"two\""), parse(b"\"bob\" \"two\""));
    }

    #[test]
    fn an_error_names_the_line_and_not_the_secret() {
        for line in [&b"bob hunter2"[..], b"\"bob\" hunter2", b"\"bob\" \"hunter2", b"\"\0b\0", b";\r\"b\" \"hunter2\""]
        {
            let error = parse(&[b"\"ann\" \"one\"\n", line].concat()).unwrap_err();
            assert!(error.starts_with("users.txt line 2: ") && !error.contains("hunter2"), "{error}");
        }
    }
}
