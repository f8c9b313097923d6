//! The watchdog, and the recorder that tells it what the library cannot see.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use shmfifo::watchdog::{Finder, locate};

use crate::arguments::{give, refuse, required, text, texts, write_text};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoErrorOs, ShmfifoOk};
use crate::error::{Failure, boundary};
use crate::message::{shmfifo_endpoint, world};
use crate::network::{Contact, Listener, Network};

/// The room for a machine's contact, with its NUL.
pub const SHMFIFO_CONTACT_ROOM: usize = 400;

/// A rank's flight recorder. `shmfifo_inline.h` has its fields.
pub struct shmfifo_recorder;

/// A TCP port at which the watchdogs of a job's other machines can reach this one's.
pub struct shmfifo_listener(Listener);

/// Gives the endpoint's recorder, which lasts as long as the endpoint does.
///
/// Reports then call this rank by its `number` in a whole job of so many `ranks`. `names` has at most 256 lines
/// and 3,072 bytes, and is the same in all ranks: first the runtime's own name, then that of each call that it records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_get_recorder(
    endpoint: Option<&shmfifo_endpoint>,
    number: u32,
    ranks: u32,
    names: *const c_char,
    recorder: Option<&mut MaybeUninit<*mut shmfifo_recorder>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let (place, names) = (required(recorder, "recorder")?, unsafe { text(names, "names") }?);
        if number >= ranks {
            return Err(refuse("number", "is not below `ranks`"));
        }
        // All its words are atomics, so C may write through the pointer.
        let words = world(endpoint)?
            .with_watchdog(|own| own.recorder((number, ranks), names).map(<[_]>::as_ptr))??;
        place.write(words.cast_mut().cast());
        Ok(ShmfifoOk)
    })
}

/// Opens a port on all IPv4 addresses, and writes the `contact` that the job's other machines need. That has a
/// secret, without which the port tells nothing. The listener is null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_listener_new(
    contact: *mut c_char,
    room: usize,
    listener: Option<&mut MaybeUninit<*mut shmfifo_listener>>,
) -> shmfifo_code {
    boundary(|| {
        give(listener, "listener", || {
            if room < SHMFIFO_CONTACT_ROOM {
                return Err(refuse("room", "is below SHMFIFO_CONTACT_ROOM"));
            }
            let made = Listener::new().map_err(|cause| {
                Failure::new(
                    ShmfifoErrorOs,
                    &format!("cannot listen for the job's other machines: {cause}"),
                )
            })?;
            // SAFETY: the header's contract for pointers.
            unsafe { write_text(contact, room, &made.contact.to_string()) }?;
            Ok(shmfifo_listener(made))
        })
    })
}

/// Closes a listener that no watchdog has taken, or does nothing with null.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_listener_free(listener: Option<Box<shmfifo_listener>>) {
    drop(listener);
}

/// Starts this machine's watchdog now, on a thread of this rank's, unless `on_hang` is `ignore`. It ends with the endpoint.
///
/// In a job on one machine, `listener` and `contacts` are null, and only `abort` makes this call needed. Otherwise
/// one rank of each machine calls it. It takes the listener even on failure. `contacts` lists those of all the
/// machines, in the same order on each, with a null at its end.
///
/// To end the job, the thread calls `abort` if that is not null, and exits with status 1 if it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_start_watchdog(
    endpoint: Option<&shmfifo_endpoint>,
    listener: Option<Box<shmfifo_listener>>,
    contacts: *const *const c_char,
    abort: Option<unsafe extern "C" fn(user: *mut c_void)>,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let contacts = unsafe { texts(contacts, "contacts") }?;
        let contacts: Option<Vec<_>> =
            contacts.iter().map(|contact| Contact::parse(contact)).collect();
        let contacts =
            contacts.ok_or_else(|| refuse("contacts", "has one that no listener gave"))?;
        let network = listener.map(|listener| {
            Network::new(listener.0, contacts)
                .ok_or_else(|| refuse("contacts", "lacks that of the listener"))
        });
        let (network, user) = (network.transpose()?, user.expose_provenance());
        let abort = move || {
            let Some(abort) = abort else { return };
            // SAFETY: the caller keeps both valid, on any thread, until the endpoint has been closed.
            unsafe { abort(std::ptr::with_exposed_provenance_mut(user)) }
        };
        world(endpoint)?.with_watchdog(|own| {
            own.start(network.map(|network| Box::new(network) as _), abort)
        })??;
        Ok(ShmfifoOk)
    })
}

/// Writes a place in this process as reports give it, such as "step at grid.c:7, called from main at grid.c:20". It
/// is that of the call that returns to `pc` or, if that is zero, of this thread's call into the `libraries`, which are
/// as for `shmfifo_set_labels`. This reads debug information. It gives `SHMFIFO_AGAIN` if it finds no place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_locate(
    pc: usize,
    libraries: *const *const c_char,
    place: *mut c_char,
    room: usize,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let libraries = unsafe { texts(libraries, "libraries") }?;
        let (_, sites) =
            (pc == 0).then(|| Finder::new(libraries).find()).flatten().unwrap_or_default();
        let Some(found) = locate(sites, pc as u64) else { return Ok(ShmfifoAgain) };
        // SAFETY: as above.
        unsafe {
            write_text(place, room, &found[..found.floor_char_boundary(room.saturating_sub(1))])
        }?;
        Ok(ShmfifoOk)
    })
}
