//! The calls that fill a struct of the size that the caller was compiled with, so that it can grow.

use std::mem::MaybeUninit;

use crate::arguments::{refuse, required};
use crate::error::shmfifo_code::{self, ShmfifoErrorTruncated, ShmfifoOk};
use crate::error::{Outcome, boundary};
use crate::message::{either, shmfifo_address, shmfifo_endpoint, shmfifo_status};
use crate::probe::shmfifo_probe;
use crate::request::{shmfifo_check, shmfifo_request};

/// How a rank's budget is used, in bytes.
///
/// Later releases may add fields at the end, which only `shmfifo_get_budget_sized` fills.
#[repr(C)]
pub struct shmfifo_budget {
    /// The cap on `unexpected`, apart from loans.
    pub budget: u64,
    /// What unexpected and claimed messages are charged.
    pub unexpected: u64,
    /// The most that they have been charged.
    pub most_unexpected: u64,
    /// Credit lent beyond the budget.
    pub loaned: u64,
    /// The most that has been lent.
    pub most_loaned: u64,
}

/// The sizes in the first release. The calls that take no size never write more.
const FIRST_BUDGET: usize = 40;
const FIRST_STATUS: usize = 8 + size_of::<usize>();
// The status has not grown, so those calls write it whole. A new field must change them.
const _: () = assert!(size_of::<shmfifo_status>() == FIRST_STATUS);

/// Runs `call`, and if it fills its struct, copies that to the caller's, cut or padded with zeros.
///
/// # Safety
/// `place` is null, or `size` bytes there are writable. `T` has no padding, and `call` fills it if
/// it gives `ShmfifoOk` or `ShmfifoErrorTruncated`.
unsafe fn fill<T>(
    (place, size): (*mut T, usize),
    (name, least): (&str, usize),
    call: impl FnOnce(&mut MaybeUninit<T>) -> Outcome,
) -> Outcome {
    required((!place.is_null()).then_some(()), name)?;
    if !(least..=4096).contains(&size) {
        return Err(refuse("size", "is not that of the struct: pass its `sizeof`"));
    }
    let mut value = MaybeUninit::uninit();
    let code = call(&mut value)?;
    if matches!(code, ShmfifoOk | ShmfifoErrorTruncated) {
        // SAFETY: the caller's promises, and no more is read than `value` holds.
        unsafe {
            place.cast::<u8>().write_bytes(0, size);
            place.cast::<u8>().copy_from(value.as_ptr().cast(), size.min(size_of::<T>()));
        }
    }
    Ok(code)
}

/// Says how this rank's budget is used. It fills the fields up to `most_loaned`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_get_budget(
    endpoint: Option<&shmfifo_endpoint>,
    budget: *mut shmfifo_budget,
) -> shmfifo_code {
    // SAFETY: the header's contract for pointers, and no release's struct is smaller.
    unsafe { shmfifo_get_budget_sized(endpoint, budget, FIRST_BUDGET) }
}

/// The same for all fields. Pass `sizeof *budget` as `size`. Fields that this library is too old to
/// know are set to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_get_budget_sized(
    endpoint: Option<&shmfifo_endpoint>,
    budget: *mut shmfifo_budget,
    size: usize,
) -> shmfifo_code {
    let get = |place: &mut MaybeUninit<_>| {
        let accounts = either!(&required(endpoint, "endpoint")?.0, |world| world.accounts())?;
        place.write(shmfifo_budget {
            budget: accounts.budget,
            unexpected: accounts.unexpected.now,
            most_unexpected: accounts.unexpected.most,
            loaned: accounts.loaned.now,
            most_loaned: accounts.loaned.most,
        });
        Ok(ShmfifoOk)
    };
    // SAFETY: the header's contract for pointers, and `get` fills five whole words.
    boundary(|| unsafe { fill((budget, size), ("budget", FIRST_BUDGET), get) })
}

/// Like `shmfifo_check`, for all fields of the status. Pass `sizeof *status` as `size`. Fields that
/// this library is too old to know are set to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_check_sized(
    request: *mut shmfifo_request,
    status: *mut shmfifo_status,
    size: usize,
) -> shmfifo_code {
    // SAFETY: the header's contract for pointers, and a check fills a status, which has no padding.
    boundary(|| unsafe {
        fill((status, size), ("status", FIRST_STATUS), |place| {
            Ok(shmfifo_check(request, Some(place)))
        })
    })
}

/// Like `shmfifo_probe`, with a status as for `shmfifo_check_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_probe_sized(
    endpoint: Option<&shmfifo_endpoint>,
    from: shmfifo_address,
    wait: bool,
    status: *mut shmfifo_status,
    size: usize,
) -> shmfifo_code {
    let probe = |place: &mut MaybeUninit<_>| Ok(shmfifo_probe(endpoint, from, wait, Some(place)));
    // SAFETY: as in `shmfifo_check_sized`.
    boundary(|| unsafe { fill((status, size), ("status", FIRST_STATUS), probe) })
}
