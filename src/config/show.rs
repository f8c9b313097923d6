//! Values as people would type them, with nothing rounded.

use std::time::Duration;

pub(super) fn size(bytes: usize) -> String {
    let unit = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{}{}", bytes >> (10 * unit), ["", "k", "M", "G"][unit])
}

pub(super) fn duration(time: Duration) -> String {
    format!("{}s", time.as_secs_f64())
}

pub(super) fn switch(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}

pub(super) fn choice<T: PartialEq>(value: T, choices: &[(&str, T)]) -> String {
    choices.iter().filter(|(_, choice)| *choice == value).map(|(word, _)| *word).collect()
}
