//! Lists of ranks, as a report says them.

/// The runs of ranks that a list spells out before it only counts them.
const MOST_RUNS: usize = 8;

/// "rank 3", or "ranks 0, 2 and 5 to 9". The ranks must be in order.
pub(crate) fn list(ranks: &[usize]) -> String {
    let (mut parts, mut shown) = (Vec::new(), 0);
    for run in ranks.chunk_by(|a, b| a + 1 == *b).take(MOST_RUNS) {
        match run {
            [first, _, .., last] => parts.push(format!("{first} to {last}")),
            _ => parts.extend(run.iter().map(usize::to_string)),
        }
        shown += run.len();
    }
    parts.extend((shown < ranks.len()).then(|| format!("{} more", ranks.len() - shown)));
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    match parts.split_last() {
        None => "no rank".into(),
        Some((last, [])) => format!("{noun} {last}"),
        Some((last, rest)) => format!("{noun} {} and {last}", rest.join(", ")),
    }
}

pub(crate) fn have(ranks: &[usize]) -> &'static str {
    if ranks.len() == 1 { "has" } else { "have" }
}

pub(crate) fn capitalized(mut text: String) -> String {
    text[..1].make_ascii_uppercase();
    text
}

#[cfg(test)]
mod tests {
    use super::list;

    #[test]
    fn lists_of_ranks_stay_short() {
        assert_eq!(list(&[3]), "rank 3");
        assert_eq!(list(&[0, 1]), "ranks 0 and 1");
        assert_eq!(list(&[0, 2, 5, 6, 7]), "ranks 0, 2 and 5 to 7");
        let even = Vec::from_iter((0..256).step_by(2));
        assert_eq!(list(&even), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 120 more");
    }
}
