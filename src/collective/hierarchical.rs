//! Barriers, and short allreduces and allgathers, in a group that is large enough to have a [`Tree`].
//!
//! Leaders pass their branches' blocks up as they are, and only the top combines them. So the order of a
//! reduction does not depend on where the members run. Each member of the top then publishes the result for
//! its whole branch.

use std::sync::Arc;

use super::call::{Kind, Lent};
use super::failure::Step;
use super::reducing::add;
use super::steps::{Part, Seat, Wanted, now, publish, read, resize};
use super::tree::{Branch, MOST_FLAT, Tree};
use crate::copy::copy;

const UP: u32 = 0;
const DOWN: u32 = 1;
/// The most bytes of all the members' blocks together.
const MOST_THROUGH_TREE: usize = 32 << 10;

/// The length of each member's block, if the collective should go through the tree.
#[inline(always)]
pub(super) fn block_len(Seat { members, capacity, .. }: Seat, call: &Lent) -> Option<usize> {
    if members <= MOST_FLAT {
        return None;
    }
    let len = call.output.len(0);
    let may_use_tree = match call.kind {
        Kind::Barrier | Kind::Allreduce => true,
        Kind::Allgather => (0..members).all(|member| call.output.len(member) == len),
        _ => false,
    };
    (may_use_tree && len <= MOST_THROUGH_TREE.min(capacity / 2) / members).then_some(len)
}

/// `all` gets each member's block of `len` bytes, in the tree's order.
pub(super) async fn through_tree(seat: Seat, call: &Lent, all: &mut Vec<u8>, len: usize) -> Step {
    let Seat { me, members, .. } = seat;
    let roster = now(|turn| {
        let roster = Arc::clone(&turn.state.roster);
        roster
            .tree
            .get_or_init(|| Tree::new(me, members, |member| turn.host.place(roster.rank(member))));
        roster
    })
    .await;
    let tree = roster.tree.get().expect("it has just been made");
    let bytes_of = |branch: &Branch| branch.start * len..(branch.start + branch.len) * len;
    let block_of = |member: usize| {
        usize::from(tree.places[member]) * len..(usize::from(tree.places[member]) + 1) * len
    };
    let read_branch = async |branch: &Branch, all: &mut [u8]| {
        read(Wanted { step: UP, member: branch.member, len, more: 0..0 }, |head, bytes| {
            all[bytes_of(branch)].iter_mut().zip(bytes.bytes()).for_each(|(to, from)| *to = *from);
            head.len
        })
        .await
    };
    let is_gathered = call.kind == Kind::Allgather;
    resize(all, members * len)?;
    call.source(0).read(0, &mut all[block_of(me)][..len.min(call.input.len(0))], false);
    for child in &tree.children {
        read_branch(child, all).await?;
    }
    let peers = tree.top.iter().filter(|branch| tree.leader.is_none() && branch.member != me);
    let readers = peers.clone().map(|branch| branch.member).chain(tree.leader);
    let own = &all[bytes_of(&tree.own)];
    publish(Part { step: UP, len: own.len(), ..Part::default() }, readers, |to| copy(to, own))
        .await?;
    let deliver = |result: &[u8]| {
        if !is_gathered {
            return call.target(0).write(0, result);
        }
        for member in (0..members).filter(|&member| member != me || !call.is_in_place) {
            call.target(member).write(0, result.get(block_of(member)).unwrap_or_default());
        }
    };
    if tree.leader.is_some() {
        let wanted = Wanted { step: DOWN, member: tree.summit(), len, more: 0..0 };
        return read(wanted, |head, result| (deliver(result.bytes()), head.len).1).await;
    }
    for peer in peers {
        read_branch(peer, all).await?;
    }
    let mut output = call.target(0);
    let result: &[u8] = if is_gathered {
        all
    } else {
        let result = output.part_mut(0, len);
        for member in (0..members).rev().filter(|_| len > 0) {
            add(call, member + 1 == members, &all[block_of(member)], result);
        }
        result
    };
    let branch =
        tree.order[tree.own.start + 1..][..tree.own.len - 1].iter().map(|&member| member.into());
    publish(Part { step: DOWN, len: result.len(), ..Part::default() }, branch, |to| {
        copy(to, result)
    })
    .await?;
    if is_gathered {
        deliver(result);
    }
    Ok(())
}
