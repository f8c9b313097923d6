//! The collectives that move blocks unchanged.
//!
//! The writer chooses how its bytes travel, and says so in its head. So members whose lengths differ still
//! follow each other, and find out.

use std::ops::Range;

use super::call::{Kind, Lent};
use super::head::{Difference, HAS_TABLE, Head, IS_DIRECT};
use super::steps::{Part, Seat, Wanted, now, publish, read};
use crate::error::{Error, Result};

/// A block for one reader is sent as a message of its own if it is longer than this, since the message
/// layer can copy it once.
const MOST_THROUGH_CELL: usize = 64 << 10;

/// In a table, the length of a block that is sent directly.
const DIRECT: u32 = u32::MAX;

/// Copies the block that a member has for itself.
async fn keep_own(call: &Lent, from: usize, to: usize) {
    let (len, room) = (call.input.len(from), call.output.len(to));
    if call.is_in_place {
        return;
    }
    call.target(to).write(0, call.source(from).bytes());
    if len != room {
        now(|turn| {
            let (rank, own) = (turn.state.roster.rank(turn.state.roster.me), turn.state.head);
            turn.dispute(
                (Difference::Length, len > room),
                rank,
                Some(Head { len: len as u64, ..own }),
                room,
            );
        })
        .await;
    }
}

/// Broadcast, gather and allgather: each writer has one block, for all of its readers.
pub(super) async fn spread(seat: Seat, call: &Lent) -> Result<()> {
    let (Seat { me, members, .. }, len) = (seat, call.input.len(0));
    let (all, root) = (0..members, call.root..call.root + 1);
    let (writers, readers) = match call.kind {
        Kind::Broadcast => (root, all),
        Kind::Gather => (all, root),
        _ => (all.clone(), all),
    };
    // In a gather, no member waits for another that has nothing for it.
    let skips = |len: usize| call.kind == Kind::Gather && len == 0;
    let block_of = |member: usize| if call.kind == Kind::Broadcast { 0 } else { member };
    let only_reader =
        seat.others(readers.clone()).next().filter(|_| readers.len() == 1 || members == 2);
    let writes =
        writers.contains(&me) && seat.others(readers.clone()).next().is_some() && !skips(len);
    let direct = only_reader.filter(|_| writes && len > MOST_THROUGH_CELL);
    let stride = seat.stride_of_stream(len);
    // The writers that have more steps to come.
    let mut unfinished = Vec::new();
    for step in 0u32.. {
        let at = step as usize * stride;
        if writes && (step == 0 || direct.is_none() && at < len) {
            let (flags, piece) =
                if direct.is_some() { (IS_DIRECT, 0) } else { (0, stride.min(len - at)) };
            let part = Part { step, flags, stride, len: piece };
            publish(part, seat.others(readers.clone()), |to| call.source(0).read(at, to, false))
                .await?;
        } else if step > 0 && unfinished.is_empty() {
            break;
        }
        let read_from = async |member, more: Range<usize>| {
            let wanted = Wanted { step, member, len: call.output.len(block_of(member)), more };
            let at = |head: &Head| (head.step as usize).saturating_mul(head.stride as usize);
            let head = read(wanted, |head, bytes| {
                call.target(block_of(member)).write(at(head), bytes);
                head.len
            })
            .await?;
            if head.flags & IS_DIRECT != 0 {
                now(|turn| turn.receive_directly(member, call.target(block_of(member)))).await?;
            }
            let done = at(&head) as u64 + u64::from(head.stride);
            Ok::<_, Error>(head.flags & IS_DIRECT == 0 && done < head.len)
        };
        if step > 0 {
            for at in (0..unfinished.len()).rev() {
                if !read_from(unfinished[at], 0..0).await? {
                    unfinished.swap_remove(at);
                }
            }
            continue;
        }
        if let Some(reader) = direct {
            now(|turn| turn.send_directly(reader, call.source(0), false)).await?;
        }
        if readers.contains(&me) {
            if call.kind != Kind::Broadcast {
                keep_own(call, 0, me).await;
            }
            let is_read = |&member: &usize| !skips(call.output.len(block_of(member)));
            for member in seat.others(writers.clone()).rev().filter(is_read) {
                let all_write = call.kind == Kind::Allgather || call.output.is_even();
                if read_from(member, if all_write { writers.start..member } else { 0..0 }).await? {
                    unfinished
                        .try_reserve(1)
                        .map_err(|_| Error::OutOfMemory { what: "a collective" })?;
                    unfinished.push(member);
                }
            }
        }
    }
    Ok(())
}

/// Scatter and alltoall: each writer has a block for each reader. Those that fit share one cell.
///
/// If all are of one length and fit, they follow each other. Otherwise a table comes first, with each
/// member's offset and length as two `u32`.
pub(super) async fn deal(seat: Seat, call: &Lent) -> Result<()> {
    let Seat { me, members, capacity } = seat;
    let is_scatter = call.kind == Kind::Scatter;
    // In a scatter, no member waits for a root that has nothing for it.
    let skips = |len: usize| is_scatter && len == 0;
    if !is_scatter || me == call.root {
        let readers = seat.others(0..members).filter(|&member| !skips(call.input.len(member)));
        let fits = |end: usize, len: usize| len <= MOST_THROUGH_CELL && end <= capacity / 2;
        let len = call.input.len(0);
        if call.input.is_even() && fits(len.saturating_mul(members - 1), len) {
            let part = Part { stride: len, len: len * (members - 1), ..Part::default() };
            let fill = |to: &mut [u8]| {
                for (member, n) in readers.clone().zip(0..) {
                    call.source(member).read(0, &mut to[n * len..][..len], false);
                }
            };
            publish(part, readers.clone(), fill).await?;
        } else {
            // Each member, with where its block lies unless it is sent directly.
            let places = readers.clone().scan(8 * members, |end, member| {
                let (start, len) = (*end, call.input.len(member));
                let place = fits(start.saturating_add(len), len).then(|| start..start + len);
                *end = place.as_ref().map_or(start, |place| place.end);
                Some((member, place))
            });
            let len = places
                .clone()
                .filter_map(|(_, place)| place)
                .last()
                .map_or(8 * members, |last| last.end);
            let fill = |to: &mut [u8]| {
                for (member, place) in places.clone() {
                    let entry =
                        place.clone().map_or([0, DIRECT], |at| [at.start as u32, at.len() as u32]);
                    to[8 * member..][..8].copy_from_slice(bytemuck::bytes_of(&entry));
                    place
                        .into_iter()
                        .for_each(|place| call.source(member).read(0, &mut to[place], false));
                }
            };
            publish(Part { flags: HAS_TABLE, len, ..Part::default() }, readers.clone(), fill)
                .await?;
            for (member, _) in places.filter(|(_, place)| place.is_none()) {
                now(|turn| turn.send_directly(member, call.source(member), !is_scatter)).await?;
            }
        }
        keep_own(call, me, if is_scatter { 0 } else { me }).await;
    }
    let writers = if is_scatter { call.root..call.root + 1 } else { 0..members };
    for member in seat.others(writers.clone()).rev() {
        let block = if is_scatter { 0 } else { member };
        let (len, mut is_direct) = (call.output.len(block), false);
        if skips(len) {
            break;
        }
        read(Wanted { step: 0, member, len, more: writers.start..member }, |head, bytes| {
            let [start, theirs] = match bytes.get(8 * me..8 * me + 8) {
                Some(entry) if head.flags & HAS_TABLE != 0 => bytemuck::pod_read_unaligned(entry),
                _ => {
                    [head.stride.wrapping_mul((me - usize::from(me > member)) as u32), head.stride]
                }
            };
            is_direct = theirs == DIRECT;
            let own = bytes.get(start as usize..).and_then(|rest| rest.get(..theirs as usize));
            call.target(block).write(0, own.unwrap_or_default());
            if is_direct { len as u64 } else { theirs.into() }
        })
        .await?;
        if is_direct {
            now(|turn| turn.receive_directly(member, call.target(block))).await?;
        }
    }
    Ok(())
}
