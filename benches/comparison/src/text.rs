//! Numbers and tables as the documents write them.

pub use crate::figures::{number, precise, row, size, whole};

/// A Markdown table whose first `left` columns are words, and the rest figures.
pub fn table(heads: &[&str], left: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rules = "---|".repeat(left) + &"--:|".repeat(heads.len() - left);
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n|{rules}\n{rows}", heads.join(" | "))
}
