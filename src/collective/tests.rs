//! Large groups on one thread, with a count of the cache lines that each member reads.

use std::sync::Arc;

use super::head::Head;
use super::tree::Tree;
use super::*;
use crate::address::Key;
use crate::buffer::{Held, Span};
use crate::error::Result;
use crate::segment::Member;
use crate::{Config, Segment};

/// A machine of nodes with 64 ranks each, in caches of 8, where ranks are dealt round two nodes at a time.
/// No step may need a message.
struct Machine;

impl Host for Machine {
    fn send(&mut self, _: Key, _: Held, _: bool) -> Result<Option<u32>> {
        unreachable!("a cell is free")
    }
    fn receive(&mut self, _: Key, _: Held) -> Result<u32> {
        unreachable!("nothing is sent")
    }
    fn probe(&mut self, _: Key, _: &mut Option<u64>) -> Step<Option<usize>> {
        Ok(None)
    }
    fn collect(&mut self, _: u32) -> Option<Result<u64>> {
        None
    }
    fn cancel(&mut self, _: u32) {}
    fn may_be_stale(&self, _: u32, _: usize) -> bool {
        false
    }
    fn eager_limit(&self) -> usize {
        0
    }
    fn require(&self, _: usize) -> Step {
        Ok(())
    }
    fn wake(&mut self, _: usize) {}
    fn spins(&self) -> u32 {
        0
    }
    fn spin_once(&mut self, _: u32) -> bool {
        false
    }
    fn place(&self, rank: usize) -> u64 {
        let core = rank / 128 * 128 + rank % 2 * 64 + rank % 128 / 2;
        ((core / 64 + 1) << 32 | (core / 8 + 1)) as u64
    }
}

/// The lines of the cells that a rank has yet to read for the two steps of its collective.
fn unread_lines(own: &Collectives, head: &Head, ranks: usize) -> usize {
    let steps = (0..2).flat_map(|step| (0..ranks).map(move |rank| (Head { step, ..*head }, rank)));
    let cells = steps.filter_map(|(head, rank)| own.cell_table.peek(&head, rank));
    let len = |given| own.cell_table.cells.view(&given, |payload| payload.bytes().len()).unwrap();
    cells.map(|(_, given)| 1 + len(given).div_ceil(64)).sum()
}

/// Sums one number for each rank. It returns the most lines that one rank reads, and those that all do.
fn allreduce(ranks: usize) -> (usize, usize) {
    let segment =
        Segment::create_unnamed(ranks, &Config::new().free_list_limit(1).pool_size(700 << 10))
            .unwrap();
    let mut sums = Vec::from_iter(0..ranks as u64);
    let mut all = Vec::new();
    for (rank, sum) in sums.iter_mut().enumerate() {
        let mut own = Collectives::new(&Member::claim(&segment, rank).unwrap(), usize::MAX);
        let roster = Arc::new(Roster::new(1, rank, (0..ranks as u16).collect()));
        let (span, fold) = (
            Span::writing(bytemuck::bytes_of_mut(sum)),
            Fold::built_in(Number::U64, Operator::Sum).unwrap(),
        );
        let (kind, input, output) = (Kind::Allreduce, Blocks::even(span), Blocks::even(span));
        let call = &mut Call {
            kind,
            root: 0,
            input,
            output,
            is_in_place: false,
            is_ragged: false,
            fold,
            signatures: [0; 2],
        };
        // SAFETY: the sums are not touched until every run has ended.
        let run = unsafe { own.begin((&mut Machine, false), &roster, (call, true)) }.unwrap();
        all.push((own, run, 0));
    }
    while all.iter().any(|(_, run, _)| run.is_some()) {
        for (own, slot, lines) in &mut all {
            let Some(mut run) = slot.take() else { continue };
            let before = unread_lines(own, run.head(), ranks);
            let (_, has_ended) = own.advance(&mut run, &mut Machine, Manner::Returns);
            *lines += before - unread_lines(own, run.head(), ranks);
            if has_ended { own.end(run).unwrap() } else { *slot = Some(run) }
        }
    }
    assert_eq!(sums, vec![(ranks * (ranks - 1) / 2) as u64; ranks]);
    let lines = || all.iter().map(|&(.., lines)| lines);
    (lines().max().unwrap(), lines().sum())
}

/// The cells that are written one after another: up from the deepest member, across the top, and down.
fn steps(ranks: usize) -> usize {
    let leaders = Vec::from_iter(
        (0..ranks).map(|me| Tree::new(me, ranks, |rank| Machine.place(rank)).leader),
    );
    let depth = |me: usize| std::iter::successors(leaders[me], |&leader| leaders[leader]).count();
    (0..ranks).map(depth).max().unwrap() + 2
}

#[test]
fn a_large_group_reads_a_few_lines_for_each_member_in_a_few_steps() {
    let figures = [64, 128, 256, 512].map(|ranks| (allreduce(ranks), steps(ranks)));
    // With no tree, each of 512 members would read 1,022 lines.
    assert_eq!(figures, [((28, 336), 3), ((44, 928), 3), ((55, 1116), 4), ((91, 2520), 4)]);
}
