//! The chart as bars of text, with a workload's two sizes side by side.

use super::Row;

const BAR: usize = 24;
const COLUMN: usize = 52;

pub fn print(names: &[&str], rows: &[Row]) {
    println!("\n```text");
    for sizes in rows.chunks(2) {
        across(sizes, Row::title);
        for (pooler, name) in names.iter().enumerate() {
            across(sizes, |row| format!("  {name:<11}{}{}", bar(row.share(pooler)), row.text(pooler)));
        }
    }
    println!("```");
}

fn across<'a>(sizes: &[Row<'a>], text: impl Fn(&Row<'a>) -> String) {
    let line: String = sizes.iter().map(|row| format!("{:<COLUMN$}", text(row))).collect();
    println!("{}", line.trim_end());
}

fn bar(share: f64) -> String {
    let eighths = (share * (BAR * 8) as f64).ceil() as usize;
    let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    if eighths == 0 { String::new() } else { format!("{}{tip} ", "█".repeat(eighths / 8)) }
}
