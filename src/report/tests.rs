//! Reports of made-up cycles.

use super::*;
use crate::deadlock::{Blocked, Reason};

fn receiving(rank: usize, peer: usize, tag: u32) -> Waiting {
    let (reason, peer, tag) = (Reason::Receive, Some(peer), Some(tag));
    let operation = Some(Blocked { rank, reason, peer, context: 0, tag, len: 8 });
    Waiting { operation, ..Waiting::default() }
}

fn calling(text: &str, place: &str, collective: Option<u32>) -> Waiting {
    let (text, place, agreement) = (text.into(), Some(place.into()), Some("roots".into()));
    let call = Call { text, place, collective, agreement, ..Call::default() };
    Waiting { calls: vec![call], ..Waiting::default() }
}

fn held(peer: usize, context: u32, tag: u32) -> Group {
    let (queue, peer, tag) = (Queue::Unexpected, Some(peer), Some(tag));
    Group { queue, peer, context, tag, count: 1, bytes: 8, label: None }
}

/// The report of ranks that wait like this, where rank 0 has these groups.
fn report(waits: &[Waiting], groups: &[Group]) -> String {
    let witness =
        |(rank, wait)| Witness { rank, wait, groups: if rank == 0 { groups } else { &[] } };
    explain(&Vec::from_iter(waits.iter().enumerate().map(witness)), &[])
}

#[test]
fn many_ranks_fold_into_a_row_for_each_call_with_the_odd_one_first() {
    let wait = |rank: usize| match rank {
        700 => calling("finish()", "at b.c:9", None),
        _ if rank < 512 => calling(&format!("take(source {})", rank + 1), "at a.c:3", None),
        _ => calling("meet(world)", "at a.c:5", None),
    };
    let report = report(&Vec::from_iter((0..1024).map(wait)), &[]);
    let rows =
        Vec::from_iter(report.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    let expected = [
        "rank 700 finish() at b.c:9",
        "ranks 512 to 699 and 701 to 1023 meet(world) at a.c:5",
        "ranks 0 to 511 take(source 1), or the like at a.c:3",
    ];
    assert_eq!((&rows[..3], rows.len()), (&expected.map(String::from)[..], 4));
}

#[test]
fn ranks_that_are_all_unlike_still_fit_a_screen() {
    let wait = |rank| calling("take()", &format!("at a.c:{rank}"), None);
    let report = report(&Vec::from_iter((0..128).map(wait)), &[]);
    assert!(report.lines().count() == 10 && report.contains("and 120 more"), "{report}");
}

#[test]
fn the_nearest_miss_is_the_cause() {
    let waits = [receiving(0, 1, 7), receiving(1, 0, 7)];
    let cause = |groups: &[Group]| report(&waits, groups).lines().last().unwrap().to_owned();
    let (tag, context, source) = (held(1, 0, 8), held(1, 3, 7), held(2, 0, 7));
    assert_eq!(
        cause(&[source.clone(), context.clone(), tag]),
        "Rank 0 holds a message from rank 1 with tag 8, but waits for one with tag 7."
    );
    assert_eq!(
        cause(&[source.clone(), context]),
        "Rank 0 holds a message from rank 1 with tag 7, but in context 3."
    );
    assert_eq!(
        cause(std::slice::from_ref(&source)),
        "Rank 0 holds a message with tag 7, but from rank 2 and not from rank 1."
    );
    for no_miss in [&[source, held(3, 0, 7)][..], &[held(2, 0, 8)], &[held(1, 3, 8)]] {
        assert!(cause(no_miss).starts_with("Check the order"), "{no_miss:?}");
    }
}

#[test]
fn collectives_are_blamed_only_if_no_rank_waits_outside_them() {
    let [sum, meet, meet_elsewhere] = [("sum()", 1), ("meet()", 1), ("meet()", 3)]
        .map(|(text, context)| calling(text, "here", Some(context)));
    let says = |waits: &[Waiting], words| report(waits, &[]).contains(words);
    assert!(says(&[sum.clone(), sum.clone()], "different roots"));
    assert!(says(&[sum.clone(), meet.clone()], "different collectives: rank 0 in sum()"));
    assert!(says(&[meet.clone(), meet_elsewhere], "in a different order"));
    assert!(!says(&[sum, meet, receiving(2, 0, 7)], "different"));
}

#[test]
fn the_words_do_not_depend_on_where_the_cycle_starts() {
    let waits = ["sum()", "meet()"].map(|text| calling(text, "here", Some(1)));
    let [first, second] = [0, 1].map(|rank| Witness { rank, wait: &waits[rank], groups: &[] });
    assert_eq!(explain(&[second, first], &[]), explain(&[first, second], &[]));
}
