//! The `auth_file`: one `"name" "secret"` pair to a line.

use std::collections::HashMap;
use std::path::Path;

use super::Credential;
use super::file::{self, FileError};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserList(HashMap<String, Credential>);

impl UserList {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&file::read(path)?, path)
    }

    /// `path` is only for error messages. Of two lines for one user, the later counts.
    pub fn parse(text: &[u8], path: &Path) -> Result<Self, FileError> {
        let mut users = HashMap::new();
        file::each_line(text, path, |line, _| {
            if matches!(line, [b';' | b'#', ..]) {
                return Ok(());
            }
            let (name, rest) = file::quoted(line).ok_or("expected a user name in double quotes")?;
            // Anything between or after the two values is ignored, as in PgBouncer.
            let (secret, _) = memchr::memchr(b'"', rest)
                .and_then(|quote| file::quoted(rest.get(quote..)?))
                .ok_or("expected a password in double quotes after the user name")?;
            users.insert(file::name(name)?, Credential::parse(&secret));
            Ok(())
        })?;
        Ok(Self(users))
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
        UserList::parse(text, Path::new("users.txt")).map_err(|error| error.to_string())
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
    fn an_error_names_the_line_and_not_the_secret() {
        for line in [&b"bob hunter2"[..], b"\"bob\" hunter2", b"\"bob\" \"hunter2", b"\"\0b\0", b";\r\"b\" \"hunter2\""]
        {
            let error = parse(&[b"\"ann\" \"one\"\n", line].concat()).unwrap_err();
            assert!(error.starts_with("users.txt line 2: ") && !error.contains("hunter2"), "{error}");
        }
    }
}
