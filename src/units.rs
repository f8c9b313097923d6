//! Sizes, times and counts as text. The command compiles this file too, so that none of it is public.

use std::time::Duration;

pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        n => format!("{:.1} {}", bytes as f64 / (1u64 << (10 * n)) as f64, UNITS[n as usize]),
    }
}

pub fn time(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms} ms"),
        1000..120_000 => format!("{:.1} s", ms as f64 / 1e3),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{:.1} h", ms as f64 / 3.6e6),
    }
}

/// Such as "1 rank", "2 ranks" or "3 entries".
pub fn counted(number: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

/// A sum of numbers that a damaged file may have made huge.
pub fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// Reads a time, in seconds unless it has a unit. The error says what would be accepted.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_ascii_lowercase().as_str() {
        "ms" => Some(0.001),
        "" | "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    unit.zip(number.trim().parse::<f64>().ok())
        .and_then(|(unit, number)| Duration::try_from_secs_f64(unit * number).ok())
        .ok_or("a time of 0 or more, such as 30s, 500ms or 2min")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_has_a_unit() {
        let sizes = [0, 1023, 1024, 5 << 19, 3 << 40, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "2.5 MiB", "3.0 TiB", "16.0 EiB"]);
    }
}
