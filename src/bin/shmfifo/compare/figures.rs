//! Measurements as text. `cargo compare` compiles this file too.

use super::rows::Row;

/// About three significant digits, with commas between thousands.
pub fn number(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => whole(value.round() as usize),
    }
}

/// As `number`, but with three significant digits below one too.
pub fn precise(value: f64) -> String {
    if 0.0 < value && value < 1.0 {
        format!("{value:.*}", (2.0 - value.log10().floor()) as usize)
    } else {
        number(value)
    }
}

pub fn whole(n: usize) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", whole(n / 1000), n % 1000) }
}

pub fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", whole(bytes >> 10)),
        _ => format!("{} B", whole(bytes)),
    }
}

pub fn row(row: &Row) -> String {
    if *row == Row::floor() || row.size == 0 {
        row.test.clone()
    } else {
        format!("{} {}", row.test, size(row.size))
    }
}
