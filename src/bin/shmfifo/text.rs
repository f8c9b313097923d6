//! Numbers, tables and strangers' strings as text for a terminal.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::CellAlignment;

pub use crate::units::{counted, size, time};

/// Stands for what cannot be known, which is never shown as zero.
pub const UNAVAILABLE: &str = "n/a";
/// Where sentences are wrapped.
const WIDTH: usize = 100;

/// Writes a command's output. A reader that leaves early, as `head` does, is no failure.
pub fn print(output: &str) -> Result<ExitCode> {
    let mut out = std::io::stdout().lock();
    match out.write_all(output.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// `text` with everything unprintable spelled out, so that nothing in it can act on a terminal.
pub fn plain(text: &str) -> String {
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let spell = |part: &str| {
        let body = part.trim_end_matches(KEPT);
        body.escape_debug().to_string() + &part[body.len()..]
    };
    text.split_inclusive(KEPT).map(spell).collect()
}

pub fn count(number: u64) -> String {
    number.to_string()
}

/// Reads a flag's time as a setting's is read.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    crate::units::parse_time(text.trim()).map_err(|allowed| format!("it takes {allowed}"))
}

/// A sum of numbers that a damaged file may have made huge.
pub fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// Wraps `text` after `lead`, with its later lines indented as far.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}

/// The line that ends a list of which only some were shown.
pub fn omitted(shown: usize, all: usize, noun: &str) -> String {
    match all.saturating_sub(shown) {
        0 => String::new(),
        more => {
            format!("and {}: --all shows them\n", counted(more as u64, &format!("more {noun}")))
        }
    }
}

/// Aligns columns to the right, or to the left if their title starts with `<`.
pub fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(titles.iter().map(|title| title.trim_start_matches('<'))).add_rows(rows);
    for (column, title) in table.column_iter_mut().zip(titles) {
        let side = if title.starts_with('<') { CellAlignment::Left } else { CellAlignment::Right };
        column.set_padding((0, 2)).set_cell_alignment(side);
    }
    table.trim_fmt() + "\n"
}
