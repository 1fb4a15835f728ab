//! Reads the calls of `set_config` in a stored expression, which the catalog has only as a node tree.

const SET_CONFIG: &str = "{FUNCEXPR :funcid 2078 ";

/// The same calls as SQL, in which each argument that is not a constant is a column.
pub fn set_config_calls(tree: &[u8]) -> Vec<u8> {
    let tree = String::from_utf8_lossy(tree);
    let mut calls = Vec::new();
    for (start, _) in tree.match_indices(SET_CONFIG) {
        let list = tree[start..].split_once(":args (").map_or("", |(_, list)| list);
        let (name, value, local) = match nodes(list)[..] {
            [name, value, local] => (text(name), text(value), is_true(local)),
            _ => (b"x".to_vec(), b"x".to_vec(), false),
        };
        let local: &[u8] = if local { b"true" } else { b"false" };
        calls.extend([b"select set_config(", &name[..], b", ", &value, b", ", local, b");"].concat());
    }
    calls
}

/// The nodes of a list, up to its closing parenthesis.
fn nodes(list: &str) -> Vec<&str> {
    let (mut nodes, mut depth, mut start) = (Vec::new(), 0usize, 0);
    let mut bytes = list.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, depth) {
            (b'\\', _) => drop(bytes.next()),
            (b')' | b'}', 0) => break,
            (b'{', 0) => (start, depth) = (at, 1),
            (b'{', _) => depth += 1,
            (b'}', 1) => {
                nodes.push(&list[start..at]);
                depth = 0;
            }
            (b'}', _) => depth -= 1,
            _ => {}
        }
    }
    nodes
}

/// A text starts with its length.
const LENGTH_BYTES: usize = 4;

/// A constant is printed as its bytes, in brackets.
fn bytes(datum: &str) -> impl Iterator<Item = u8> {
    datum.split(' ').map_while(|byte| byte.parse::<i16>().ok()).map(|byte| byte as u8)
}

fn datum(node: &str) -> Option<&str> {
    let node = node.strip_prefix("{RELABELTYPE :arg ").unwrap_or(node);
    Some(node.strip_prefix("{CONST ")?.split_once("[ ")?.1)
}

fn is_true(node: &str) -> bool {
    datum(node).is_some_and(|datum| bytes(datum).any(|byte| byte != 0))
}

fn text(node: &str) -> Vec<u8> {
    let value = datum(node).map(|datum| bytes(datum).skip(LENGTH_BYTES).collect::<Vec<_>>());
    match value {
        Some(value) if !value.contains(&b'\'') && !value.contains(&b'\\') => [b"'", &value[..], b"'"].concat(),
        None if node.starts_with("{CONST ") => b"null".to_vec(),
        _ => b"x".to_vec(),
    }
}
