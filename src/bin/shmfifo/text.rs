//! Numbers, tables and strangers' strings as text for a terminal.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::CellAlignment;

pub use crate::units::{counted, size, time, total};

/// Stands for what cannot be known, which is never shown as zero.
pub const UNAVAILABLE: &str = "n/a";
/// Where sentences are wrapped.
pub const WIDTH: usize = 100;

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

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn complain(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("shmfifo: {message}\n").as_bytes());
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

/// Wraps `text` after `lead`, with its later lines indented as far.
pub fn paragraph(lead: &str, text: &str) -> String {
    wrap(lead, &" ".repeat(lead.len()), text, WIDTH)
}

fn wrap(lead: &str, indent: &str, text: &str, width: usize) -> String {
    let options = textwrap::Options::new(width).initial_indent(lead).subsequent_indent(indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}

/// A finding's text as an item of a list. A row of its table that is too long goes on further in.
pub fn item(lead: &str, text: &str, width: usize) -> String {
    let (margin, further) = (" ".repeat(lead.len()), " ".repeat(lead.len() + 6));
    let line = |(n, line): (usize, &str)| {
        let indent = if line.starts_with(' ') { &further } else { &margin };
        wrap(if n == 0 { lead } else { &margin }, indent, &plain(line), width)
    };
    text.lines().enumerate().map(line).collect()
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
