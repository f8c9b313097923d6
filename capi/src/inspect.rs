//! Snapshots.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use shmfifo::inspect::Job;

use crate::arguments::required;
use crate::error::boundary;
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::segment::shmfifo_segment;

/// Gives a snapshot of a segment's queues and memory, with a diagnosis, as the JSON that
/// `shmfifo inspect --json` prints. Free it with `shmfifo_snapshot_free`. It is null on failure.
///
/// Any thread may call this at any time: it only reads, and needs no endpoint. If a rank has waited
/// long enough to name its call, this reads the program's debug information, once for each place.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_snapshot(
    segment: Option<&shmfifo_segment>,
    json: Option<&mut MaybeUninit<*mut c_char>>,
) -> shmfifo_code {
    boundary(|| {
        let json = required(json, "json")?.write(std::ptr::null_mut());
        let text = Job::of(&required(segment, "segment")?.0)?.snapshot()?.to_json();
        *json = CString::new(text).expect("JSON escapes every NUL").into_raw();
        Ok(ShmfifoOk)
    })
}

/// Frees a snapshot's text, whose length must not have changed, or does nothing with null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_snapshot_free(json: *mut c_char) {
    if !json.is_null() {
        // SAFETY: the caller's promise that it is what `shmfifo_snapshot` gave.
        drop(unsafe { CString::from_raw(json) });
    }
}
