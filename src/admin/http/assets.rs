//! The web page's files, built into the binary.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The media type and the content.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("page/index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("page/style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/dom.js" => (SCRIPT, include_str!("page/dom.js")),
        "/events.js" => (SCRIPT, include_str!("page/events.js")),
        "/locks.js" => (SCRIPT, include_str!("page/locks.js")),
        "/main.js" => (SCRIPT, include_str!("page/main.js")),
        "/pools.js" => (SCRIPT, include_str!("page/pools.js")),
        "/text.js" => (SCRIPT, include_str!("page/text.js")),
        _ => return None,
    })
}
