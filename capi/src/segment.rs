//! Settings and segments.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use shmfifo::{Config, Segment};

use crate::arguments::{give, required, text, write_text};
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::error::{Outcome, boundary};

/// Settings. Where a function takes them, null means what `shmfifo_config_new` gives.
pub struct shmfifo_config(Config);

/// A mapped file through which a fixed number of ranks talk.
pub struct shmfifo_segment(pub(crate) Segment);

pub(crate) fn settings(config: Option<&shmfifo_config>) -> Outcome<Config> {
    Ok(config.map_or_else(Config::from_env, |config| Ok(config.0.clone()))?)
}

/// Makes the default settings, changed by any `SHMFIFO_*` variables.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_config_new(
    config: Option<&mut MaybeUninit<*mut shmfifo_config>>,
) -> shmfifo_code {
    boundary(|| give(config, "config", || settings(None).map(shmfifo_config)))
}

/// Changes one setting, such as "budget" to "16 MiB". If it fails, nothing has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_config_set(
    config: Option<&mut shmfifo_config>,
    name: *const c_char,
    value: *const c_char,
) -> shmfifo_code {
    boundary(|| {
        let config = required(config, "config")?;
        // SAFETY: the header's contract for pointers.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        config.0 = config.0.clone().set(name, value)?;
        Ok(ShmfifoOk)
    })
}

/// Writes one setting's value to `value`, as text that `shmfifo_config_set` reads, with a NUL.
///
/// Here a null `config` means the defaults, whatever the environment says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_config_get(
    config: Option<&shmfifo_config>,
    name: *const c_char,
    value: *mut c_char,
    room: usize,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        unsafe {
            write_text(
                value,
                room,
                &config.map_or(&Config::new(), |config| &config.0).get(text(name, "name")?)?,
            )
        }?;
        Ok(ShmfifoOk)
    })
}

/// Reads a size as the settings do, such as 4096, 4k or 1 MiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_parse_size(
    size: *const c_char,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        required(bytes, "bytes")?.write(shmfifo::parse_size(unsafe { text(size, "size") }?)?);
        Ok(ShmfifoOk)
    })
}

/// Frees settings, or does nothing with null. What was made with them is not affected.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_config_free(config: Option<Box<shmfifo_config>>) {
    drop(config);
}

/// Creates a segment for 1 to 1,024 ranks. A relative `name` lies in the setting "dir".
///
/// The name is removed when the last rank attaches, or else when the creator has freed the segment
/// and closed its endpoints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_segment_create(
    name: *const c_char,
    ranks: u32,
    config: Option<&shmfifo_config>,
    segment: Option<&mut MaybeUninit<*mut shmfifo_segment>>,
) -> shmfifo_code {
    boundary(|| {
        give(segment, "segment", || {
            // SAFETY: the header's contract for pointers.
            let name = unsafe { text(name, "name") }?;
            Ok(shmfifo_segment(Segment::create(name, ranks as usize, &settings(config)?)?))
        })
    })
}

/// Opens a segment, waiting up to the setting "attach_timeout" for it to be created.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_segment_open(
    name: *const c_char,
    config: Option<&shmfifo_config>,
    segment: Option<&mut MaybeUninit<*mut shmfifo_segment>>,
) -> shmfifo_code {
    boundary(|| {
        give(segment, "segment", || {
            // SAFETY: the header's contract for pointers.
            let name = unsafe { text(name, "name") }?;
            Ok(shmfifo_segment(Segment::open(name, &settings(config)?)?))
        })
    })
}

/// Opens the segment, and gives the rank, that `shmfifo run` handed to this process.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_segment_from_launcher(
    segment: Option<&mut MaybeUninit<*mut shmfifo_segment>>,
    rank: Option<&mut MaybeUninit<u32>>,
) -> shmfifo_code {
    boundary(|| {
        give(segment, "segment", || {
            let place = required(rank, "rank")?;
            let (segment, rank) = Segment::from_launcher()?;
            place.write(rank.try_into().unwrap_or(u32::MAX));
            Ok(shmfifo_segment(segment))
        })
    })
}

/// How many ranks the segment is for, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_segment_ranks(segment: Option<&shmfifo_segment>) -> u32 {
    segment.map_or(0, |segment| segment.0.ranks() as u32)
}

/// Frees a segment's handle, or does nothing with null. Its endpoints keep it mapped.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_segment_free(segment: Option<Box<shmfifo_segment>>) {
    boundary(|| {
        drop(segment);
        Ok(ShmfifoOk)
    });
}
