//! Groups of ranks, each with two contexts.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use shmfifo::message::Group;

use crate::arguments::{required, tell};
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::error::{Outcome, boundary};
use crate::message::{shmfifo_address, shmfifo_endpoint, world};

/// Some ranks of a job, numbered from zero as its members. The caller only reads it.
#[repr(C)]
pub struct shmfifo_group {
    /// Each member's rank. At the index -1 it has -1, which as a rank is `SHMFIFO_ANY`.
    pub rank_of_member: *const i16,
    /// Each rank's member, or `UINT16_MAX` if it is none.
    pub member_of_rank: *const u16,
    /// The context for a program's messages, which is twice the id. The next is for a runtime's own.
    pub context: u32,
    /// The library's.
    pub opaque: *mut c_void,
}

#[inline(always)]
pub(crate) fn own(group: Option<&shmfifo_group>) -> Outcome<&Group> {
    // SAFETY: by the header's contract for pointers, `shmfifo_group_init` or `shmfifo_group_free` set it.
    required(group.and_then(|group| unsafe { group.opaque.cast::<Group>().as_ref() }), "group")
}

/// Makes a group of `count` distinct ranks, with no message. They must agree on its `id`, and none may
/// have another group with that id that it has not retired.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_group_init(
    endpoint: Option<&shmfifo_endpoint>,
    id: u32,
    ranks: *const u32,
    count: usize,
    group: Option<&mut MaybeUninit<shmfifo_group>>,
) -> shmfifo_code {
    boundary(|| {
        let place = required(group, "group")?;
        required((count == 0 || !ranks.is_null()).then_some(()), "ranks")?;
        // SAFETY: the header's contract for pointers.
        let ranks = (0..count).map(|n| unsafe { *ranks.add(n) } as usize);
        let made = Box::into_raw(Box::new(world(endpoint)?.group(id, ranks)?));
        // SAFETY: it has just been made, and is never changed.
        let (members, ranks) = unsafe { &*made }.tables();
        let (rank_of_member, member_of_rank) =
            (ranks.as_ptr().wrapping_add(1).cast(), members.as_ptr());
        place.write(shmfifo_group {
            rank_of_member,
            member_of_rank,
            context: 2 * id,
            opaque: made.cast(),
        });
        Ok(ShmfifoOk)
    })
}

/// Ends this rank's use of a group, so that a later one can have its id. It waits for nobody, and fails
/// if a send in the group has yet to leave.
///
/// The group's messages that this rank has not received are discarded, and so is all that a member sends in
/// it until that member has retired it too. Two ranks may use the id with each other again once both have.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_group_retire(
    endpoint: Option<&shmfifo_endpoint>,
    group: Option<&shmfifo_group>,
) -> shmfifo_code {
    boundary(|| Ok(world(endpoint)?.retire(own(group)?).map(|()| ShmfifoOk)?))
}

/// Until a group is retired, discards each message in its first context that no receive is waiting for.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_group_revoke(
    endpoint: Option<&shmfifo_endpoint>,
    group: Option<&shmfifo_group>,
) -> shmfifo_code {
    boundary(|| Ok(world(endpoint)?.revoke(own(group)?).map(|()| ShmfifoOk)?))
}

/// Counts the messages that those two calls have discarded since it was last called, and gives the address
/// of the first if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_take_discarded(
    endpoint: Option<&shmfifo_endpoint>,
    count: Option<&mut MaybeUninit<u64>>,
    first: Option<&mut MaybeUninit<shmfifo_address>>,
) -> shmfifo_code {
    boundary(|| {
        let count = required(count, "count")?;
        let (discarded, [rank, tag, context]) =
            world(endpoint)?.take_discarded()?.unwrap_or_default();
        count.write(discarded);
        tell(first, shmfifo_address { rank, tag, context });
        Ok(ShmfifoOk)
    })
}

/// Frees a group's tables, whether or not it has been retired. It does nothing to null or to zeroes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_group_free(group: Option<&mut shmfifo_group>) {
    if let Some(group) = group.filter(|group| !group.opaque.is_null()) {
        // SAFETY: `shmfifo_group_init` made the box, and the pointer to it is taken once.
        drop(unsafe { Box::<Group>::from_raw(std::mem::take(&mut group.opaque).cast()) });
    }
}
