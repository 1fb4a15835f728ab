//! The chart as SVG. It brings its own background, so it reads even on a page of the other theme.

use super::{LOST_LOCKS, Row};

const MARGIN: usize = 20;
const TOP: usize = 72;
const COLUMN: usize = 420;
const LINE: usize = 16;
const LABEL: usize = 84;
const BAR: f64 = 240.0;

// Every bar has its name beside it, so colour only has to pick lockkeeper out.
const STYLE: &str = "
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .ours { fill: #58a6ff } .peer { fill: #6e7681 }
}";

pub fn draw(names: &[&str], rows: &[Row]) -> String {
    let panel_height = (names.len() + 2) * LINE;
    let (width, height) = (2 * (MARGIN + COLUMN), TOP + rows.len().div_ceil(2) * panel_height + MARGIN);
    let heading = "Pooler CPU per transaction, p99 latency and resident memory. Shorter is better.";
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img">"#
        ),
        format!("<title>{heading}</title><style>{STYLE}</style>"),
        format!(r#"<rect class="page" width="{width}" height="{height}" rx="6"/>"#),
        text("title", MARGIN, MARGIN + 6, heading),
        text(
            "",
            MARGIN,
            MARGIN + 6 + LINE,
            "Small on the left, ten times larger on the right. Each has its own scale.",
        ),
    ];
    for (index, row) in rows.iter().enumerate() {
        parts.extend(panel(names, row, MARGIN + index % 2 * COLUMN, TOP + index / 2 * panel_height));
    }
    if rows.iter().any(Row::has_lost_locks) {
        parts.push(text("", MARGIN, height - MARGIN, LOST_LOCKS));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn panel(names: &[&str], row: &Row, left: usize, top: usize) -> Vec<String> {
    let mut parts = vec![text("title", left, top, &row.title())];
    for (pooler, name) in names.iter().enumerate() {
        let (x, baseline) = (left + LABEL, top + (pooler + 1) * LINE);
        let (y, length) = (baseline - 10, (row.share(pooler) * BAR).ceil() as usize);
        let class = if pooler == 0 { "ours" } else { "peer" };
        parts.push(text("", left, baseline, name));
        parts.push(format!(r#"<rect class="{class}" x="{x}" y="{y}" width="{length}" height="11" rx="2"/>"#));
        parts.push(text("", x + length + 6, baseline, &row.text(pooler)));
    }
    parts
}

fn text(class: &str, x: usize, y: usize, words: &str) -> String {
    format!(r#"<text class="{class}" x="{x}" y="{y}">{}</text>"#, words.replace('&', "&amp;").replace('<', "&lt;"))
}
