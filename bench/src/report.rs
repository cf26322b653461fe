//! Tables, and their places in the docs.

use std::{fs, path::PathBuf};

use crate::world::Score;

pub fn doc(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", name].iter().collect()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn score(Score { served, failed }: Score) -> String {
    format!("{served:.0} / {failed:.*}", usize::from(failed < 10.0))
}

/// Prints a table, and returns it. Cells are separated by ` | `.
pub fn print(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rule = "---|".repeat(header.split(" | ").count());
    let rows: String = rows.into_iter().map(|row| format!("| {row} |\n")).collect();
    let table = format!("| {header} |\n|{rule}\n{rows}");
    println!("{table}");
    table
}

/// Prints a table, and puts it between its two markers in `docs/performance.md`.
pub fn table(name: &str, header: &str, rows: impl IntoIterator<Item = String>) {
    let table = print(header, rows);
    let (start, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let page = fs::read_to_string(doc("performance.md")).unwrap();
    let (before, rest) = page.split_once(&start).expect("the start marker");
    let (_, after) = rest.split_once(&end).expect("the end marker");
    fs::write(doc("performance.md"), format!("{before}{start}{table}{end}{after}")).unwrap();
}
