//! Values as people type them.

use std::time::Duration;

use super::Bounds;
use crate::error::{Error, Result};
use crate::units::parse_time;

/// Reads a size such as `4096`, `4k`, `4 KiB`, `1MB` or `1.5G`. Every unit is a power of 1,024.
///
/// ```
/// assert_eq!(shmfifo::parse_size("4 KiB")?, 4096);
/// assert_eq!(shmfifo::parse_size("1MB")?, 1 << 20);
/// # Ok::<(), shmfifo::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    bytes.and_then(|bytes| usize::try_from(bytes).ok()).ok_or_else(|| {
        Error::setting("a size", text, "a number with an optional unit, such as 4096, 4k or 1 MiB")
    })
}

pub(super) fn bounded(bounds: &Bounds, text: &str) -> Result<usize> {
    parse_size(text)
        .ok()
        .filter(|value| bounds.range.contains(value))
        .ok_or_else(|| bounds.refuse(text, ", written like 4096, 4k or 1 MiB"))
}

pub(super) fn duration(name: &'static str, text: &str) -> Result<Duration> {
    parse_time(text).map_err(|allowed| Error::setting(name, text, allowed))
}

pub(super) fn choice<T: Copy>(name: &'static str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        Error::setting(name, text, format!("one of {}", words.join(", ")))
    })
}

pub(super) fn switch(name: &'static str, text: &str) -> Result<bool> {
    let words = ["on", "off", "true", "false", "yes", "no", "1", "0"];
    choice(name, text, &std::array::from_fn::<_, 8, _>(|n| (words[n], n % 2 == 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["4096", "4k", "4K", "4 KiB", "4kb", " 4 kB ", "4_096", "4096B"] {
            assert_eq!(parse_size(text).unwrap(), 4096, "{text}");
        }
        assert_eq!(parse_size("1MB").unwrap(), 1 << 20);
        assert_eq!(parse_size("1.5g").unwrap(), 3 << 29);
    }

    #[test]
    fn what_is_not_a_size_is_refused() {
        for text in ["", "k", "-1", "4 parsecs", "1,5k", "0x10", "99999999999999999999", "4kk"] {
            assert!(matches!(parse_size(text), Err(Error::Setting { .. })), "{text}");
        }
    }

    #[test]
    fn times_take_units_and_default_to_seconds() {
        for (text, ms) in [("2", 2000), ("500ms", 500), ("1.5 s", 1500), ("2min", 120_000)] {
            assert_eq!(duration("T", text).unwrap(), Duration::from_millis(ms));
        }
        for text in ["soon", "-1s", "1 fortnight", "inf", "1e40"] {
            assert!(duration("T", text).is_err(), "{text}");
        }
    }
}
