//! The collectives of a group.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use shmfifo::message::raw::{Blocks, Call, Fold, Kind, Number};
use shmfifo::message::{Group, Operator};

use crate::arguments::{refuse, required, span};
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::error::{Outcome, boundary};
use crate::group::{own, shmfifo_group};
use crate::message::{shmfifo_endpoint, world};
use crate::packing::shmfifo_parts;
use crate::request::{shmfifo_request, start};

/// Which collective, and the blocks that it uses at each member. The others are ignored.
#[repr(C)]
#[allow(dead_code, clippy::enum_variant_names, reason = "C passes them as numbers")]
pub enum shmfifo_kind {
    /// None.
    ShmfifoBarrier,
    /// One block: the input at the root, and the output elsewhere.
    ShmfifoBroadcast,
    /// One block of input, and at the root one of output, which may be the input.
    ShmfifoReduce,
    /// One block of input, and one of output, which may be the input.
    ShmfifoAllreduce,
    /// One block of input, and at the root one of output for each member.
    ShmfifoGather,
    /// At the root a block of input for each member, and everywhere one of output.
    ShmfifoScatter,
    /// One block of input, and one of output for each member.
    ShmfifoAllgather,
    /// A block of input and one of output for each member.
    ShmfifoAlltoall,
    /// A block of input for each member, and one of output, which may start where the first of those does.
    ShmfifoReduceScatter,
}

/// The types of number that have built-in reductions.
#[repr(C)]
#[allow(dead_code, missing_docs, clippy::enum_variant_names, reason = "C passes them as numbers")]
pub enum shmfifo_number {
    ShmfifoInt8,
    ShmfifoUint8,
    ShmfifoInt16,
    ShmfifoUint16,
    ShmfifoInt32,
    ShmfifoUint32,
    ShmfifoInt64,
    ShmfifoUint64,
    ShmfifoFloat,
    ShmfifoDouble,
}

/// The built-in reductions. Floats have only the first four. Integers wrap, and the last three give 0 or 1.
#[repr(C)]
#[allow(dead_code, missing_docs, clippy::enum_variant_names, reason = "C passes them as numbers")]
pub enum shmfifo_operator {
    ShmfifoSum,
    ShmfifoProduct,
    ShmfifoMin,
    ShmfifoMax,
    ShmfifoBitAnd,
    ShmfifoBitOr,
    ShmfifoBitXor,
    ShmfifoAnd,
    ShmfifoOr,
    ShmfifoXor,
}

/// Some bytes of a collective's input or output.
#[repr(C)]
pub struct shmfifo_block {
    /// It may be null if there are no bytes.
    pub start: *mut c_void,
    /// How many bytes there are.
    pub len: usize,
    /// Unless it is null, it has the bytes instead. A reduction cannot use one.
    pub parts: *mut shmfifo_parts,
}

/// A collective's input, or its output.
#[repr(C)]
pub struct shmfifo_buffer {
    /// The one block. If there is one for each member and `list` is null, the others follow this, and are as long.
    pub first: shmfifo_block,
    /// Null, or a block for each member. The list itself is needed only while the collective starts.
    pub list: *const shmfifo_block,
    /// Zero, or a bit for each type in it, on which its sender and its receiver must agree. A `shmfifo_number`
    /// has the bit of its value, and the bits from 10 on are for other types.
    pub signature: u16,
}

/// Replaces each item in the `len` bytes at `later` with the one at `earlier` combined with it, where the earlier
/// comes from a lower member. It is called from within the endpoint's calls on any thread, and must not call
/// the endpoint.
pub type shmfifo_combine_callback = Option<
    unsafe extern "C" fn(user: *mut c_void, earlier: *const c_void, later: *mut c_void, len: usize),
>;

/// One member's arguments for a collective. Start from zeroes.
///
/// All members must make the same calls in the same order, with the same root, lengths, reduction and
/// signatures. A reduction combines their items as `x0 . (x1 . (x2 ...))`, so a sum of floats has the same bits
/// at every member and in every run.
#[repr(C)]
pub struct shmfifo_collective {
    /// A `shmfifo_kind`.
    pub kind: u8,
    /// A `shmfifo_number`, for a reduction that has no callback.
    pub number: u8,
    /// A `shmfifo_operator`, for the same.
    pub operation: u8,
    /// Whether the block that a member has for itself is where it belongs, and so is not to be copied. It must
    /// be, if it has `parts` on either side.
    pub is_in_place: bool,
    /// Whether an alltoall's blocks may differ in length. All members must say the same.
    pub is_ragged: bool,
    /// Whether a start stands for a call that blocks. Members that block and members that do not can then meet.
    pub stands_for_blocking: bool,
    /// The member that is the root, if the kind has one.
    pub root: u32,
    /// What the member gives.
    pub input: shmfifo_buffer,
    /// What it gets.
    pub output: shmfifo_buffer,
    /// Null, or a reduction's own way to combine items.
    pub combine: shmfifo_combine_callback,
    /// The callback's first argument.
    pub user: *mut c_void,
    /// With a callback, the bytes in an item.
    pub item_size: usize,
}

impl shmfifo_block {
    /// # Safety
    /// The header's contract for pointers, and any parts last until the collective ends.
    unsafe fn checked(&self, is_output: bool) -> Outcome<Blocks> {
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match self.parts.as_mut() {
                None => self.plain()?,
                Some(parts) if is_output => Blocks::sink(parts.sink()?),
                Some(parts) => Blocks::source(parts.source()?),
            })
        }
    }

    #[inline(always)]
    fn plain(&self) -> Outcome<Blocks> {
        span(self.start, self.len).map(|bytes| Blocks::at(bytes.cast(), self.len))
    }
}

impl shmfifo_buffer {
    /// # Safety
    /// As for each of its blocks.
    #[inline(always)]
    unsafe fn describe(&self, blocks: &mut Blocks, members: usize, is_output: bool) -> Outcome<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match NonNull::new(self.list.cast_mut()) {
                None if self.first.parts.is_null() => *blocks = self.first.plain()?,
                None => *blocks = self.first.checked(is_output)?,
                Some(list) => {
                    *blocks = Blocks::listed(
                        (0..members).map(|n| list.add(n).as_ref().checked(is_output)),
                    )?
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// The words are a callback and its argument.
unsafe fn call_back((callback, user): (usize, usize), earlier: &[u8], later: &mut [u8]) {
    let (callback, user) =
        (std::ptr::with_exposed_provenance(callback), std::ptr::with_exposed_provenance_mut(user));
    // SAFETY: the caller's promise, and the two runs are of one length.
    unsafe {
        let callback = std::mem::transmute::<
            *const (),
            unsafe extern "C" fn(*mut c_void, *const c_void, *mut c_void, usize),
        >(callback);
        callback(user, earlier.as_ptr().cast(), later.as_mut_ptr().cast(), later.len());
    }
}

impl shmfifo_collective {
    /// # Safety
    /// All that it refers to, but for its lists, lasts until the collective ends.
    #[inline(always)]
    unsafe fn with_call<R>(
        &self,
        group: &Group,
        act: impl FnOnce(&mut Call) -> shmfifo::Result<R>,
    ) -> Outcome<R> {
        let kind = Kind::ALL.get(usize::from(self.kind));
        let kind = *kind.ok_or_else(|| refuse("kind", "is not a `shmfifo_kind`"))?;
        let mut signatures = [self.input.signature, self.output.signature];
        let fold = match self.combine {
            _ if !kind.reduces() => Fold::NONE,
            Some(_) if self.item_size == 0 => return Err(refuse("item_size", "is zero")),
            // SAFETY: the caller's promise.
            Some(callback) => unsafe {
                let words =
                    ((callback as *const ()).expose_provenance(), self.user.expose_provenance());
                Fold::custom(self.item_size, call_back, words)
            },
            None => {
                let known = Number::ALL
                    .get(usize::from(self.number))
                    .zip(Operator::ALL.get(usize::from(self.operation)));
                let (&number, &operator) = known
                    .ok_or_else(|| refuse("number", "or `operation` is not one of its kind"))?;
                signatures = [number.signature(); 2];
                Fold::built_in(number, operator)
                    .ok_or_else(|| refuse("operation", "is not one that floats have"))?
            }
        };
        let (members, root, is_in_place) =
            (group.ranks().len(), self.root as usize, self.is_in_place);
        // It is filled in where it lies, since a copy of fields that have just been stored would wait for them.
        let mut call = Call {
            kind,
            root,
            input: Blocks::none(),
            output: Blocks::none(),
            is_in_place,
            is_ragged: self.is_ragged,
            fold,
            signatures,
        };
        // SAFETY: the caller's promise.
        unsafe {
            self.input.describe(&mut call.input, members, false)?;
            self.output.describe(&mut call.output, members, true)?;
        }
        Ok(act(&mut call)?)
    }
}

/// Takes part in a collective of a group that this rank is in, and returns when its own part is over.
///
/// If members disagree, it gives `SHMFIFO_ERROR_MISMATCH`, or `SHMFIFO_ERROR_TRUNCATED` if some bytes are missing
/// as a result, and the job warns once. After any other error this member has given the collective up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_collective_run(
    endpoint: Option<&shmfifo_endpoint>,
    group: Option<&shmfifo_group>,
    collective: Option<&shmfifo_collective>,
) -> shmfifo_code {
    // SAFETY: the header's contract for pointers.
    boundary(|| unsafe {
        let (world, group) = (world(endpoint)?, own(group)?);
        required(collective, "collective")?.with_call(
            group,
            #[inline(always)]
            |call| world.run_collective(group, call),
        )?;
        Ok(ShmfifoOk)
    })
}

/// Starts the same. It keeps the blocks' bytes and parts until it ends, and any number may be under way. The
/// request's status means nothing, and cancelling it gives the collective up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_collective_start(
    endpoint: Option<&'static shmfifo_endpoint>,
    group: Option<&shmfifo_group>,
    collective: Option<&shmfifo_collective>,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the caller keeps the memory until the collective ends.
        start(request, || unsafe {
            let (group, collective) = (own(group)?, required(collective, "collective")?);
            let world = world(endpoint)?;
            collective.with_call(group, |call| {
                world.start_collective(group, call, collective.stands_for_blocking)
            })
        })
    })
}
