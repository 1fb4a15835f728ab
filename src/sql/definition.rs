//! What the first tokens of a `CREATE`, `ALTER` or `DROP` say.

use super::Effects;
use super::arguments::Lexeme;
use super::vocabulary::cut_name;

/// Whether a word may stand between `CREATE` and `TEMP`, or the kind of object.
pub fn is_modifier(word: &[u8]) -> bool {
    ["or", "replace", "global", "local", "unlogged", "unique"]
        .iter()
        .any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// What follows the verb and its modifiers.
fn object(lexemes: &[Lexeme]) -> &[Lexeme] {
    let start = lexemes.iter().skip(1).take_while(|lexeme| is_modifier(lexeme.word())).count();
    lexemes.get(start + 1..).unwrap_or_default()
}

/// For `CREATE` and `ALTER`. A table or an index reaches session state only through the names in its
/// definition, which the analyzer sees. Any other object may hold code.
pub fn effects(lexemes: &[Lexeme]) -> Effects {
    let temporary = Effects::TEMP | Effects::CREATES_TEMP;
    let object = object(lexemes);
    let first_point = object.windows(2).find(|pair| matches!(pair[1], Lexeme::Symbol(_)) || pair[1].word() == b"as");
    let is_in_pg_temp = lexemes[0].word() == b"create"
        && matches!(first_point, Some([schema, Lexeme::Symbol(b'.')]) if schema.name() == Some(b"pg_temp"));
    let effects = match object.first().map_or(&b""[..], Lexeme::word) {
        b"temp" | b"temporary" => temporary,
        b"table" | b"index" | b"sequence" | b"role" | b"user" | b"database" => Effects::empty(),
        _ => Effects::OPAQUE | Effects::RESHAPES,
    };
    if is_in_pg_temp { effects | temporary } else { effects }
}

/// Whether the statement may run the code that it names. `has_query` says that it has an `AS`.
pub fn runs_code(lexemes: &[Lexeme], has_query: bool) -> bool {
    let mut words = object(lexemes).iter().map(Lexeme::word);
    match (lexemes[0].word(), words.find(|word| !matches!(*word, b"temp" | b"temporary"))) {
        (b"create", Some(b"table" | b"materialized")) => has_query,
        // Existing rows get the new default, and are checked.
        (b"alter", Some(b"table" | b"domain")) => true,
        _ => false,
    }
}

/// `is_partial` says that the statement may go on.
pub fn alters_defaults(words: &[&[u8]], is_partial: bool) -> bool {
    match words {
        [_, b"event", b"trigger", ..] | [b"alter", b"system", ..] => true,
        [b"alter", b"user", b"mapping", b"for", ..] | [b"alter", b"database", _, b"set", b"tablespace", _] => false,
        [b"alter", b"database" | b"role" | b"user", rest @ ..] => {
            rest.iter().any(|word| matches!(*word, b"set" | b"reset"))
                || is_partial && matches!(rest, [] | [_] | [.., b"database"])
        }
        _ => false,
    }
}

/// The database in which the server will want no other session, and any name that a database gets.
pub fn vacated(lexemes: &[Lexeme], words: &[&[u8]]) -> Vec<Box<[u8]>> {
    let default_template = Lexeme::Word(b"template1".as_slice().into());
    let databases = match words {
        [b"alter", b"database", _, b"rename", b"to", _] => vec![&lexemes[2], &lexemes[5]],
        [b"drop", b"database", b"if", b"exists", _, ..] => vec![&lexemes[4]],
        [b"drop", b"database", _, ..]
        | [b"alter", b"database", _, b"tablespace", ..]
        | [b"alter", b"database", _, b"set" | b"with", b"tablespace", ..] => vec![&lexemes[2]],
        [b"create", b"database", _, ..] => {
            let template = template(&lexemes[3..]).filter(|template| template.word() != b"default");
            vec![template.unwrap_or(&default_template), &lexemes[2]]
        }
        _ => vec![],
    };
    let names = databases.into_iter().filter_map(|database| match database {
        Lexeme::Word(name) | Lexeme::Quoted(name) | Lexeme::Text(name) => Some(cut_name(name).into()),
        _ => None,
    });
    names.collect()
}

/// Options are taken in pairs, since a value may be spelled `template` too.
fn template(options: &[Lexeme]) -> Option<&Lexeme> {
    let mut parts = options.iter().filter(|part| !matches!(part, Lexeme::Symbol(_)) && part.word() != b"with");
    while let Some(option) = parts.next() {
        if option.word() == b"connection" {
            parts.next();
        }
        let value = parts.next()?;
        if option.name() == Some(b"template") {
            return Some(value);
        }
    }
    None
}
