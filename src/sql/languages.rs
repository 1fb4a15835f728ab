//! What the text of code in a language other than SQL and PL/pgSQL shows.

/// Where PL/Python, PL/Perl, PL/Tcl and PLV8 keep values for the rest of the session.
const GLOBALS: [&[u8]; 4] = [b"GD", b"SD", b"_SHARED", b"globalThis"];

/// How a statement starts that gives a variable the life of its interpreter.
const DECLARATIONS: [&[u8]; 7] = [b"global ", b"our $", b"our @", b"our %", b"state $", b"set ::", b"$main::"];

/// Whether the code may keep values in its interpreter, which no probe can read and no reset empties.
pub fn names_globals(code: &[u8]) -> bool {
    let declares = |line: &[u8]| DECLARATIONS.iter().any(|start| line.trim_ascii_start().starts_with(start));
    code.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').any(|word| GLOBALS.contains(&word))
        || code.split(|byte| matches!(byte, b'\n' | b';' | b'{')).any(declares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_outlive_a_call_are_globals() {
        for code in ["GD['a'] = 1", "if a:\n  global n", "$_SHARED{a} = 1;", "if (1) { our %seen; }", "set ::n 1"] {
            assert!(names_globals(code.as_bytes()), "{code}");
        }
        for code in ["return USD * 2", "state = 1 # our global rule", "my $n = 1;", "set n 1"] {
            assert!(!names_globals(code.as_bytes()), "{code}");
        }
    }
}
