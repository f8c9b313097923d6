//! The completion queue: hearing which requests have ended, without asking each.

use std::mem::MaybeUninit;

use crate::arguments::required;
use crate::error::boundary;
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::message::{shmfifo_endpoint, world};
use crate::request::{shmfifo_request, stored};

/// Has `word` put in the endpoint's completion queue when the operation ends, or now if it has.
///
/// The word is withdrawn if the request is emptied before the word is taken, so it can be a pointer
/// that is freed along with the request. A second call replaces the word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_notify(request: *mut shmfifo_request, word: u64) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        unsafe { stored(request) }?.live()?.notify(word)?;
        Ok(ShmfifoOk)
    })
}

/// Takes the oldest word from the completion queue. `shmfifo_check` then gives that request's result.
///
/// Unless told to `wait`, it moves nothing, and gives `SHMFIFO_AGAIN` if the queue is empty. A wait
/// gives `SHMFIFO_AGAIN` if no request has a word to give.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_next_completion(
    endpoint: Option<&shmfifo_endpoint>,
    wait: bool,
    word: Option<&mut MaybeUninit<u64>>,
) -> shmfifo_code {
    boundary(|| {
        let place = required(word, "word")?;
        let world = world(endpoint)?;
        let word = if wait { world.wait_completion() } else { world.check_completion() }?;
        Ok(word.map(|word| place.write(word)).map_or(ShmfifoAgain, |_| ShmfifoOk))
    })
}

/// Takes the oldest word too, after some progress if there is none. For a caller who polls, this
/// costs less than `shmfifo_progress` and `shmfifo_next_completion`.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_test_completion(
    endpoint: Option<&shmfifo_endpoint>,
    word: Option<&mut MaybeUninit<u64>>,
) -> shmfifo_code {
    boundary(|| {
        let place = required(word, "word")?;
        let word = world(endpoint)?.test_completion()?;
        Ok(word.map(|word| place.write(word)).map_or(ShmfifoAgain, |_| ShmfifoOk))
    })
}
