//! Scatter and alltoall: each writer has a block for each reader.
//!
//! Blocks of one length follow each other in a cell, starting with that of the writer's next member. An alltoall
//! whose blocks do not all fit takes several steps. Otherwise a table comes first, with each member's offset and
//! length as two `u32`, and a block that does not fit is sent as a message of its own.

use std::ops::Range;

use super::broadcast::{MOST_THROUGH_CELL, keep_own};
use super::call::{Kind, Lent};
use super::failure::Step;
use super::head::{HAS_TABLE, Head};
use super::steps::{Part, Seat, Wanted, now, publish, read};

/// In a table, the length of a block that is sent directly.
const DIRECT: u32 = u32::MAX;

/// Whether a block is left out. No member of a scatter waits for a root that has nothing for it.
#[inline(always)]
pub(super) fn skips(call: &Lent, len: usize) -> bool {
    call.kind == Kind::Scatter && len == 0
}

/// The member that is `distance` after `member`, going round.
#[inline(always)]
fn after(seat: Seat, member: usize, distance: usize) -> usize {
    if member + distance >= seat.members {
        member + distance - seat.members
    } else {
        member + distance
    }
}

/// How many blocks of `len` bytes go in each step.
#[inline(always)]
fn blocks_in_step(seat: Seat, len: usize) -> usize {
    if len.saturating_mul(seat.members) <= seat.capacity / 2 {
        seat.members
    } else {
        (seat.capacity / 2 / len).max(1)
    }
}

/// How far after their writer the readers of a step's blocks are.
#[inline(always)]
fn distances(seat: Seat, step: u32, len: usize) -> Range<usize> {
    let (count, step) = (blocks_in_step(seat, len), step as usize);
    1 + step * count..seat.members.min(1 + (step + 1) * count)
}

#[inline(always)]
fn readers(seat: Seat, call: &Lent) -> impl Iterator<Item = usize> + Clone {
    seat.others(0..seat.members).filter(|&member| !skips(call, call.input.len(member)))
}

/// Whether a block of `len` bytes may lie in the cell up to `end`. A rank can have two such cells at once.
#[inline(always)]
fn fits(seat: Seat, end: usize, len: usize) -> bool {
    len <= MOST_THROUGH_CELL && end <= seat.capacity / 2
}

/// Each reader, with where its block lies behind a table, unless it is sent directly.
#[inline(always)]
fn places(seat: Seat, call: &Lent) -> impl Iterator<Item = (usize, Option<Range<usize>>)> {
    readers(seat, call).scan(8 * seat.members, move |end, member| {
        let (start, len) = (*end, call.input.len(member));
        let place = fits(seat, start.saturating_add(len), len).then(|| start..start + len);
        *end = place.as_ref().map_or(start, |place| place.end);
        Some((member, place))
    })
}

/// What a writer publishes first, and whether that has all its blocks.
#[inline(always)]
pub(super) fn part(seat: Seat, call: &Lent) -> (Part, bool) {
    let stride = call.input.len(0);
    if !call.is_ragged && fits(seat, stride, stride) {
        let count = distances(seat, 0, stride).len();
        let has_all = count + 1 == seat.members;
        if call.kind == Kind::Alltoall || has_all && call.input.is_even() {
            return (Part { stride, len: stride * count, ..Part::default() }, has_all);
        }
    }
    let extend = |(end, has_all), (_, place): (_, Option<Range<usize>>)| {
        place.map_or((end, false), |place| (place.end, has_all))
    };
    let (len, has_all) = places(seat, call).fold((8 * seat.members, true), extend);
    (Part { flags: HAS_TABLE, len, ..Part::default() }, has_all)
}

#[inline(always)]
pub(super) fn fill(seat: Seat, call: &Lent, part: &Part, to: &mut [u8]) {
    if part.flags & HAS_TABLE == 0 {
        for (n, distance) in distances(seat, part.step, part.stride).enumerate() {
            call.source(after(seat, seat.me, distance)).read(
                0,
                &mut to[n * part.stride..][..part.stride],
                false,
            );
        }
        return;
    }
    for (member, place) in places(seat, call) {
        let [start, len] =
            place.as_ref().map_or([0, DIRECT], |at| [at.start as u32, at.len() as u32]);
        to[8 * member..][..8]
            .copy_from_slice(&(u64::from(start) | u64::from(len) << 32).to_le_bytes());
        place.into_iter().for_each(|place| call.source(member).read(0, &mut to[place], false));
    }
}

/// Where this member's block lies in a writer's payload, unless it is sent directly.
#[inline(always)]
pub(super) fn locate(
    seat: Seat,
    writer: usize,
    head: &Head,
    payload: &[u8],
) -> Option<Range<usize>> {
    let (start, len) = match payload.get(8 * seat.me..).and_then(<[u8]>::first_chunk) {
        Some(&entry) if head.flags & HAS_TABLE != 0 => {
            (u64::from_le_bytes(entry) as u32, (u64::from_le_bytes(entry) >> 32) as u32)
        }
        _ => {
            let (distance, first) = (
                after(seat, seat.me, seat.members - writer),
                distances(seat, head.step, head.stride as usize).start,
            );
            (head.stride.wrapping_mul(distance.wrapping_sub(first) as u32), head.stride)
        }
    };
    (len != DIRECT).then(|| start as usize..(start as usize).saturating_add(len as usize))
}

pub(super) async fn scatter_blocks(seat: Seat, call: &Lent) -> Step {
    let (Seat { me, members, .. }, is_scatter) = (seat, call.kind == Kind::Scatter);
    let block_of = |member| if is_scatter { 0 } else { member };
    let (writes, (first, has_all)) = (!is_scatter || me == call.root, part(seat, call));
    let in_steps = !is_scatter && !has_all && first.flags & HAS_TABLE == 0;
    for step in 0.. {
        let distances = if in_steps { distances(seat, step, first.stride) } else { 1..members };
        if writes {
            let part = if in_steps {
                Part { step, len: distances.len() * first.stride, ..first }
            } else {
                first
            };
            let readers = distances.clone().map(|distance| after(seat, me, distance));
            let readers = readers.filter(|&member| !skips(call, call.input.len(member)));
            publish(part, readers, |to| fill(seat, call, &part, to)).await?;
        }
        if writes && step == 0 {
            let direct = places(seat, call).take_while(|_| !has_all && !in_steps);
            for (member, _) in direct.filter(|(_, place)| place.is_none()) {
                now(|turn| turn.send_directly(member, call.source(member), !is_scatter)).await?;
            }
            keep_own(call, me, block_of(me)).await;
        }
        for member in distances.clone().map(|distance| after(seat, me, members - distance)) {
            let (len, mut is_direct) = (call.output.len(block_of(member)), false);
            if is_scatter && (member != call.root || len == 0) {
                continue;
            }
            read(Wanted { step, member, len, more: 0..0 }, |head, payload| {
                let place = locate(seat, member, head, payload.bytes());
                is_direct = place.is_none();
                let Some(place) = place else { return len as u64 };
                payload.show(place.clone(), true, |block| {
                    call.target(block_of(member)).write(0, block)
                });
                place.len() as u64
            })
            .await?;
            if is_direct {
                now(|turn| turn.receive_directly(member, call.target(block_of(member)))).await?;
            }
        }
        if distances.end >= members {
            break;
        }
    }
    Ok(())
}
