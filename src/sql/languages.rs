//! What the text of code in a language other than SQL and PL/pgSQL shows.

/// Where PL/Python, PL/Perl, PL/Tcl and PLV8 keep values for the rest of the session.
const GLOBALS: [&[u8]; 4] = [b"GD", b"SD", b"_SHARED", b"globalThis"];

/// Whether the code may keep values in its interpreter, which no probe can read and no reset empties.
pub fn names_globals(code: &[u8]) -> bool {
    let declares = |line: &[u8]| line.trim_ascii_start().starts_with(b"global ");
    code.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').any(|word| GLOBALS.contains(&word))
        || code.split(|byte| matches!(byte, b'\n' | b';')).any(declares)
}
