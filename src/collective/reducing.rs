//! The collectives that combine items.
//!
//! Every result is `x₀ ∘ (x₁ ∘ (… ∘ xₚ₋₁))`, whoever works it out and however the bytes travel. So a sum of
//! floats has the same bits at every member and in every run, and an operation need not commute.

use std::ops::Range;

use super::call::{Kind, Lent, clip};
use super::failure::Step;
use super::head::{Difference, Head};
use super::steps::{Part, Seat, Wanted, now, publish, read, resize};
use crate::copy::{copy, copy_non_temporal};

/// Each member of an allreduce combines all the items itself, if that reads at most this many bytes of others.
pub(super) const MOST_READ_BY_ALL: usize = 16 << 10;
/// The same for the root of a reduce, whose other members can then go on at once.
const MOST_READ_BY_ROOT: usize = 256 << 10;
/// A slice is at least this long, since reading one costs the line of a head too.
const LEAST_SLICE: usize = 256;

/// Adds a member's items to a result. The last member's come first.
#[inline(always)]
pub(super) fn add(call: &Lent, is_last_member: bool, items: &[u8], result: &mut [u8]) {
    if is_last_member {
        let len = items.len().min(result.len());
        copy(&mut result[..len], &items[..len]);
    } else {
        call.fold.apply(items, result);
    }
}

/// A barrier or a short allreduce, in one step: every member reads every other.
async fn all_read_all(seat: Seat, call: &Lent, scratch: &mut Vec<u8>) -> Step {
    let (Seat { me, members, .. }, len) = (seat, call.input.len(0));
    let (input, mut output) = (call.source(0), call.target(0));
    let part = Part { len, stride: len, ..Part::default() };
    publish(part, seat.others(0..members), |to| copy(to, input.bytes())).await?;
    let overlaps = len > 0 && call.overlaps();
    if overlaps {
        resize(scratch, len)?;
        copy(scratch, input.bytes());
    }
    let (own, result) = (if overlaps { scratch } else { input.bytes() }, output.part_mut(0, len));
    for member in (0..members).rev() {
        if member == me {
            add(call, member + 1 == members, own, result);
            continue;
        }
        read(Wanted { step: 0, member, len, more: 0..member }, |head, items| {
            items.show(0..len, members == 2, |items| {
                add(call, member + 1 == members, items, result)
            });
            head.len
        })
        .await?;
    }
    Ok(())
}

pub(super) async fn reduce(seat: Seat, call: &Lent, scratch: &mut Vec<u8>) -> Step {
    let (Seat { members, capacity, .. }, len) = (seat, call.input.len(0));
    let read = len.saturating_mul(members - 1);
    // Among more ranks than CPUs, a wait costs a turn of the scheduler, and sharing the work gains little.
    let most_read_by_root = MOST_READ_BY_ROOT * if seat.cpus == usize::MAX { 1 } else { 16 };
    let (owners, gets_all) = match call.kind {
        Kind::Barrier | Kind::Allreduce if read <= MOST_READ_BY_ALL && len <= capacity / 2 => {
            return all_read_all(seat, call, scratch).await;
        }
        Kind::ReduceScatter => (0..members, 0..0),
        Kind::Reduce if read <= most_read_by_root || members == 2 => {
            (call.root..call.root + 1, 0..0)
        }
        kind => {
            // Many more owners than CPUs would only take more turns.
            let most = (len / LEAST_SLICE.max(call.fold.item)).min(capacity / LEAST_SLICE);
            (
                0..members.min(most).min(seat.cpus.saturating_mul(2)).max(1),
                if kind == Kind::Reduce { call.root..call.root + 1 } else { 0..members },
            )
        }
    };
    in_slices(seat, call, scratch, owners, gets_all).await
}

/// Each *owner* combines one slice of the items, straight from the others' cells. Then it publishes the
/// result for those that get all of it, if any do. Long slices go in several rounds of those two steps.
async fn in_slices(
    seat: Seat,
    call: &Lent,
    scratch: &mut Vec<u8>,
    owners: Range<usize>,
    gets_all: Range<usize>,
) -> Step {
    let (Seat { me, members, capacity, .. }, item) = (seat, call.fold.item);
    let is_scattered = call.kind == Kind::ReduceScatter;
    // Slices start on a cache line if they can, and so alike for all types of number.
    let grain = if 64usize.is_multiple_of(item) { 64 } else { item };
    let longest = match is_scattered {
        true => owners.clone().map(|owner| call.input.len(owner)).max().unwrap_or(0),
        false => {
            call.input.len(0).div_ceil(owners.len()).next_multiple_of(grain).min(call.input.len(0))
        }
    };
    // The block of the input that has an owner's slice, and the bytes there.
    let slice = |owner: usize| match is_scattered {
        true => (owner, 0..call.input.len(owner)),
        false => (0, clip(0..call.input.len(0), (owner - owners.start) * longest, longest)),
    };
    let most = match owners.len() == 1 && gets_all.is_empty() {
        true => seat.stride_of_stream(longest),
        false => capacity / 2 / owners.len(),
    };
    let stride =
        if longest <= most { longest } else { (most - most % grain).max(grain).min(longest) };
    let whole = now(|turn| turn.state.head.len as usize).await;
    for round in 0..longest.div_ceil(stride.max(1)).max(1) {
        let (step, at) = (round as u32 * (1 + u32::from(!gets_all.is_empty())), round * stride);
        let width = stride.min(longest - at);
        let piece = |owner| (slice(owner).0, clip(slice(owner).1, at, stride));
        let (readers, mut is_broken) = (seat.others(owners.clone()), false);
        if readers.clone().next().is_some() {
            let part = Part { step, stride, len: width * readers.clone().count(), flags: 0 };
            let fill = |to: &mut [u8]| {
                for ((block, bytes), n) in readers.clone().map(piece).zip(0..) {
                    copy(&mut to[n * width..][..bytes.len()], call.source(block).part(bytes));
                }
            };
            publish(part, readers.clone(), fill).await?;
        }
        if owners.contains(&me) {
            let (block, bytes) = piece(me);
            let (has_output, mut output) =
                (gets_all.is_empty() || gets_all.contains(&me), call.target(0));
            // Items in place can stay there if they come first, or second and may change places with the first.
            let stays = call.overlaps()
                && has_output
                && !is_scattered
                && (me + 1 == members || me + 2 == members && call.fold.commutes());
            let is_apart = !has_output || call.overlaps() && !stays;
            let result = match is_apart {
                true => resize(scratch, bytes.len()).map(|()| &mut scratch[..])?,
                false => output.part_mut(bytes.start, bytes.len()),
            };
            for member in (0..members).rev().filter(|&member| member != me || !stays) {
                let is_first = member + 1 == members && !stays;
                if member == me {
                    add(call, is_first, call.source(block).part(bytes.clone()), result);
                    continue;
                }
                let start =
                    (me - owners.start - usize::from((owners.start..me).contains(&member))) * width;
                let mut head = Head::default();
                read(Wanted { step, member, len: whole, more: 0..member }, |theirs, items| {
                    items.show(start..start + width, true, |items| {
                        add(call, is_first, items, result)
                    });
                    head = *theirs;
                    head.len
                })
                .await?;
                // A lone owner can still combine what there is, if all of it comes at once.
                let is_harmless =
                    owners.len() == 1 && stride == longest && head.len <= head.stride.into();
                if (head.len, head.stride) != (whole as u64, stride as u32) && !is_harmless {
                    is_broken = true;
                    give_up(member, head, whole).await;
                }
            }
            if seat.others(gets_all.clone()).next().is_some() {
                let write = if gets_all.len() > 1 && seat.is_non_temporal(result.len()) {
                    copy_non_temporal
                } else {
                    copy
                };
                let part = Part { step: step + 1, stride, len: result.len(), flags: 0 };
                publish(part, seat.others(gets_all.clone()), |to| write(to, result)).await?;
            }
            if is_apart && has_output {
                call.target(0).write(bytes.start, scratch);
            }
        }
        for owner in
            seat.others(owners.clone()).rev().filter(|_| gets_all.contains(&me) && !is_broken)
        {
            let wanted =
                Wanted { step: step + 1, member: owner, len: whole, more: owners.start..owner };
            let bytes = piece(owner).1;
            read(wanted, |head, result| {
                let is_alone = members == 2 || gets_all.len() == 1;
                result.show(0..bytes.len(), is_alone, |result| {
                    call.target(0).write(bytes.start, result)
                });
                head.len
            })
            .await?;
        }
        if now(|turn| turn.state.dispute.is_some_and(|dispute| dispute.is_cut)).await {
            break;
        }
    }
    Ok(())
}

/// Notes that a member cuts its items up in another way, so that there can be no result.
async fn give_up(member: usize, head: Head, len: usize) {
    now(|turn| {
        turn.dispute((Difference::Type, true), turn.state.roster.rank(member), Some(head), len)
    })
    .await;
}
