//! Values as people type them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::memory::job_memory;
use crate::error::{Error, Result};
use crate::units::parse_time;

/// The value of a size that is left to the library.
const AUTOMATIC: &str = "auto";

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

/// How a setting whose values are `T` is written, and which values it takes.
pub(super) trait Form<T> {
    /// The error says what would be accepted.
    fn read(&self, text: &str) -> Result<T, String>;

    /// Text that reads as `value`, with nothing rounded.
    fn show(&self, value: &T) -> String;

    /// Refuses a value from a builder method that `read` would not have given.
    fn check(&self, _variable: &'static str, _value: &T) -> Result<()> {
        Ok(())
    }
}

/// A size or a count in this range.
impl Form<usize> for RangeInclusive<usize> {
    fn read(&self, text: &str) -> Result<usize, String> {
        parse_size(text).ok().filter(|size| self.contains(size)).ok_or_else(|| {
            format!("{} to {}, written like 4096, 4k or 1 MiB", self.start(), self.end())
        })
    }

    fn show(&self, &size: &usize) -> String {
        let unit = if size == 0 { 0 } else { (size.trailing_zeros() as usize / 10).min(3) };
        format!("{}{}", size >> (10 * unit), ["", "k", "M", "G"][unit])
    }

    fn check(&self, variable: &'static str, size: &usize) -> Result<()> {
        let refusal =
            || Error::setting(variable, size, format!("{} to {}", self.start(), self.end()));
        if self.contains(size) { Ok(()) } else { Err(refusal()) }
    }
}

/// The same, or `auto`.
impl Form<Option<usize>> for RangeInclusive<usize> {
    fn read(&self, text: &str) -> Result<Option<usize>, String> {
        (!text.eq_ignore_ascii_case(AUTOMATIC)).then(|| self.read(text)).transpose()
    }

    fn show(&self, size: &Option<usize>) -> String {
        size.map_or(AUTOMATIC.into(), |size| self.show(&size))
    }

    fn check(&self, variable: &'static str, size: &Option<usize>) -> Result<()> {
        size.map_or(Ok(()), |size| self.check(variable, &size))
    }
}

/// A size in this range, where `auto` means all the memory that the job may use.
pub(super) struct Ceiling(pub(super) RangeInclusive<usize>);

impl Form<usize> for Ceiling {
    fn read(&self, text: &str) -> Result<usize, String> {
        let (given, most): (Option<usize>, _) = (self.0.read(text)?, *self.0.end() as u64);
        Ok(given.unwrap_or_else(|| job_memory().unwrap_or(most).min(most) as usize))
    }

    fn show(&self, size: &usize) -> String {
        self.0.show(size)
    }

    fn check(&self, variable: &'static str, size: &usize) -> Result<()> {
        self.0.check(variable, size)
    }
}

/// One of these words. A value is shown as the first that stands for it.
impl<T: Copy + PartialEq, const N: usize> Form<T> for [(&str, T); N] {
    fn read(&self, text: &str) -> Result<T, String> {
        let chosen = self.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let allowed = || format!("one of {}", self.map(|(word, _)| word).join(", "));
        chosen.map(|&(_, value)| value).ok_or_else(allowed)
    }

    fn show(&self, value: &T) -> String {
        self.iter().find(|(_, choice)| choice == value).expect("each value has a word").0.into()
    }
}

#[rustfmt::skip]
pub(super) const SWITCH: [(&str, bool); 8] = [
    ("on", true), ("off", false),
    ("true", true), ("false", false),
    ("yes", true), ("no", false),
    ("1", true), ("0", false),
];

pub(super) struct Time;

impl Form<Duration> for Time {
    fn read(&self, text: &str) -> Result<Duration, String> {
        Ok(parse_time(text)?)
    }

    fn show(&self, time: &Duration) -> String {
        format!("{}s", time.as_secs_f64())
    }
}

pub(super) struct Directory;

impl Form<PathBuf> for Directory {
    fn read(&self, text: &str) -> Result<PathBuf, String> {
        Ok(text.into())
    }

    fn show(&self, path: &PathBuf) -> String {
        path.display().to_string()
    }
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
    fn an_automatic_ceiling_is_the_jobs_memory_as_far_as_its_range_allows() {
        assert_eq!(Ceiling(0..=4096).read("Auto"), Ok(4096));
        let most = usize::MAX as u64;
        let all = Ceiling(0..=usize::MAX).read("auto").unwrap();
        assert_eq!(all as u64, job_memory().unwrap().min(most));
    }

    #[test]
    fn times_take_units_and_default_to_seconds() {
        for (text, ms) in [("2", 2000), ("500ms", 500), ("1.5 s", 1500), ("2min", 120_000)] {
            assert_eq!(Time.read(text).unwrap(), Duration::from_millis(ms));
        }
        for text in ["soon", "-1s", "1 fortnight", "inf", "1e40"] {
            assert!(Time.read(text).is_err(), "{text}");
        }
    }
}
