//! The short way through a collective of one step, in plain memory and a group with no tree.
//!
//! It publishes what the general algorithm would, and reads only cells that are just as it expects. It gives
//! none back until it has read all, and leaves the input as it was until then. So at any surprise the general
//! algorithm can start from the beginning, but for the publishing.

use super::call::{Kind, Lent};
use super::cell_table::CellTable;
use super::cells::Given;
use super::head::{HAS_TABLE, Head};
use super::host::Host;
use super::reducing::{MOST_READ_BY_ALL, add};
use super::roster::Roster;
use super::scatter;
use super::steps::{LEAST_STRIDE, Part, Seat};
use super::tree::MOST_FLAT;
use crate::copy::copy;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reached {
    Start,
    Published,
    End,
}

/// Whether the general algorithm would take one step, in which each writer publishes its whole input.
#[inline(always)]
fn is_short(seat: Seat, call: &Lent) -> bool {
    let len = call.input.len(0);
    let fits = match call.kind {
        Kind::Barrier | Kind::Allreduce => len.saturating_mul(seat.members - 1) <= MOST_READ_BY_ALL,
        Kind::Gather => len > 0 || seat.me == call.root,
        Kind::Scatter | Kind::Alltoall | Kind::Broadcast | Kind::Reduce | Kind::Allgather => true,
        Kind::ReduceScatter => false,
    };
    fits && len <= LEAST_STRIDE.min(seat.capacity / 4)
        && (2..=MOST_FLAT).contains(&seat.members)
        && call.is_plain()
}

/// A rank's cell for this step, unless it takes long or has come as a message.
#[inline(always)]
fn find(
    cell_table: &mut CellTable,
    (host, may_spin): (&mut impl Host, bool),
    own: &Head,
    rank: usize,
) -> Option<(Head, Given)> {
    let mut turn = 0;
    loop {
        if let Some(found) = cell_table.find(host, own, rank) {
            return Some(found);
        }
        let goes_on =
            may_spin && (turn > 0 || matches!(host.probe(own.key(rank), &mut None), Ok(None)));
        (goes_on && cell_table.spin_once(host, &mut turn)).then_some(())?;
    }
}

/// `scratch` has room for `LEAST_STRIDE` bytes.
#[inline(always)]
pub(super) fn attempt(
    (cell_table, scratch): (&mut CellTable, &mut [u8]),
    (host, may_spin): (&mut impl Host, bool),
    (roster, seat): (&Roster, Seat),
    (call, own): (&Lent, &Head),
) -> Reached {
    if !is_short(seat, call) {
        return Reached::Start;
    }
    let (Seat { me, members, .. }, kind, cell) = (seat, call.kind, own.cell());
    let (writers, readers) = kind.writers_and_readers(call.root, members);
    let (scatters, len) = (matches!(kind, Kind::Scatter | Kind::Alltoall), call.input.len(0));
    let (mut reached, is_root) = (Reached::Start, me == call.root);
    let (writes, reads) = match kind {
        Kind::Broadcast | Kind::Scatter => (is_root, true),
        Kind::Reduce | Kind::Gather => (!is_root, is_root),
        _ => (true, true),
    };
    if writes {
        let (part, has_all) = if scatters {
            scatter::part(seat, call)
        } else {
            (Part { stride: len, len, ..Part::default() }, true)
        };
        let Some(room) = cell_table.cells.find_room(cell, part.len).filter(|_| has_all) else {
            return reached;
        };
        let others = seat
            .others(readers.clone())
            .filter(|&member| !scatter::skips(call, call.input.len(member)));
        cell_table.publish(
            roster,
            (room, own.with(&part)),
            others,
            #[inline(always)]
            |to| match scatters {
                true => scatter::fill(seat, call, &part, to),
                false => copy(to, call.source(0).bytes()),
            },
        );
        reached = Reached::Published;
    }
    if !reads {
        return Reached::End;
    }
    let (has_many, is_alone) =
        (kind.has_many(me == call.root), scatters || readers.len() == 1 || members == 2);
    let is_apart = kind.reduces() && call.overlaps();
    for member in writers.clone().rev() {
        let mut output = call.target(if has_many.1 { member } else { 0 });
        let (expected, is_last) = (output.len(), member + 1 == members);
        let mut accept = {
            #[inline(always)]
            |bytes: &[u8]| match kind {
                Kind::Barrier => {}
                _ if is_apart => add(call, is_last, bytes, &mut scratch[..len]),
                _ if kind.reduces() => add(call, is_last, bytes, output.part_mut(0, len)),
                _ => output.write(0, bytes),
            }
        };
        if member == me {
            if kind.reduces() || kind != Kind::Broadcast && !call.is_in_place {
                let input = call.source(if has_many.0 { me } else { 0 });
                let true = input.len() == expected else { return reached };
                accept(input.bytes());
            }
            continue;
        }
        // Nothing may be due from that member.
        let may_spin = may_spin && (expected > 0 || !kind.has_root());
        let Some((head, given)) = find(cell_table, (host, may_spin), own, roster.rank(member))
        else {
            return reached;
        };
        if head.flags & !HAS_TABLE != 0 || own.difference(&head, call.signatures[1]).is_some() {
            return reached;
        }
        let is_read = cell_table.cells.view(
            &given,
            #[inline(always)]
            |payload| {
                let whole = (head.len == expected as u64).then_some(0..payload.bytes().len());
                let place = if scatters {
                    scatter::locate(seat, member, &head, payload.bytes())
                } else {
                    whole
                };
                let Some(place) = place.filter(|place| place.len() == expected) else {
                    return false;
                };
                payload.show(
                    place,
                    is_alone,
                    #[inline(always)]
                    |bytes| accept(bytes),
                );
                true
            },
        );
        let Some(true) = is_read else { return reached };
    }
    if is_apart {
        call.target(0).write(0, &scratch[..len]);
    }
    for member in seat.others(writers) {
        cell_table.cells.give_back(roster.rank(member), cell);
    }
    Reached::End
}
