//! Broadcast, gather and allgather: each writer has one block, for all of its readers.
//!
//! The writer chooses how its bytes travel, and says so in its head. So members whose lengths differ still
//! follow each other, and find out.

use std::ops::Range;

use super::call::{Kind, Lent};
use super::failure::Step;
use super::head::{Difference, Head, IS_DIRECT};
use super::steps::{Part, Seat, Wanted, now, publish, read};

/// A block for one reader is sent as a message of its own if it is longer than this, since the message
/// layer can copy it once.
pub(super) const MOST_THROUGH_CELL: usize = 64 << 10;
/// The same between two members, where the message layer can also answer in the lines that it has just read.
const MOST_IN_PAIR: usize = 16 << 10;

/// Copies the block that a member has for itself.
pub(super) async fn keep_own(call: &Lent, from: usize, to: usize) {
    let (len, room) = (call.input.len(from), call.output.len(to));
    if call.is_in_place {
        return;
    }
    call.target(to).write(0, call.source(from).bytes());
    if len != room {
        now(|turn| {
            let (rank, own) = (turn.state.roster.rank(turn.state.roster.me), turn.state.head);
            let theirs = Some(Head { len: len as u64, ..own });
            turn.dispute((Difference::Length, len > room), rank, theirs, room);
        })
        .await;
    }
}

pub(super) async fn broadcast_blocks(seat: Seat, call: &Lent) -> Step {
    let (Seat { me, members, .. }, len) = (seat, call.input.len(0));
    let (writers, readers) = call.kind.writers_and_readers(call.root, members);
    // In a gather, no member waits for another that has nothing for it.
    let skips = |len: usize| call.kind == Kind::Gather && len == 0;
    let block_of = |member: usize| if call.kind == Kind::Broadcast { 0 } else { member };
    let (first_reader, has_one_reader) =
        (seat.others(readers.clone()).next(), readers.len() == 1 || members == 2);
    let writes = writers.contains(&me) && first_reader.is_some() && !skips(len);
    let direct = first_reader.filter(|_| {
        writes
            && has_one_reader
            && len > if members == 2 { MOST_IN_PAIR } else { MOST_THROUGH_CELL }
    });
    // Members that all write and read gain nothing by beginning early.
    let stride = if call.kind == Kind::Allgather {
        len.min(seat.capacity / 4)
    } else {
        seat.stride_of_stream(len)
    };
    // The writers that have more steps to come.
    let mut unfinished = Vec::new();
    for step in 0u32.. {
        let at = step as usize * stride;
        if writes && (step == 0 || direct.is_none() && at < len) {
            let (flags, piece) =
                if direct.is_some() { (IS_DIRECT, 0) } else { (0, stride.min(len - at)) };
            let part = Part { step, flags, stride, len: piece };
            publish(part, seat.others(readers.clone()), |to| {
                call.source(0).read(at, to, !has_one_reader && seat.is_non_temporal(piece))
            })
            .await?;
        } else if step > 0 && unfinished.is_empty() {
            break;
        }
        // It says whether the member has more steps.
        let read_from = async |member, more: Range<usize>| -> Step<bool> {
            let (mut is_direct, mut has_more) = (false, false);
            read(
                Wanted { step, member, len: call.output.len(block_of(member)), more },
                |head, payload| {
                    let at = u64::from(step) * u64::from(head.stride);
                    let write = |bytes: &[u8]| {
                        call.target(block_of(member))
                            .write(at.try_into().unwrap_or(usize::MAX), bytes)
                    };
                    payload.show(0..usize::MAX, has_one_reader, write);
                    (is_direct, has_more) =
                        (head.flags & IS_DIRECT != 0, at + u64::from(head.stride) < head.len);
                    head.len
                },
            )
            .await?;
            if is_direct {
                now(|turn| turn.receive_directly(member, call.target(block_of(member)))).await?;
            }
            Ok(has_more && !is_direct)
        };
        for at in (0..unfinished.len()).rev() {
            if !read_from(unfinished[at], 0..0).await? {
                unfinished.swap_remove(at);
            }
        }
        if let Some(reader) = direct.filter(|_| step == 0) {
            now(|turn| turn.send_directly(reader, call.source(0), false)).await?;
        }
        if step > 0 || !readers.contains(&me) {
            continue;
        }
        if call.kind != Kind::Broadcast {
            keep_own(call, 0, me).await;
        }
        let is_read = |&member: &usize| !skips(call.output.len(block_of(member)));
        let all_write = call.kind == Kind::Allgather || call.output.is_even();
        for member in seat.others(writers.clone()).rev().filter(is_read) {
            if read_from(member, if all_write { writers.start..member } else { 0..0 }).await? {
                unfinished.try_reserve(1)?;
                unfinished.push(member);
            }
        }
    }
    Ok(())
}
