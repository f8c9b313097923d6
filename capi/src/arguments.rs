//! C's pointers as Rust's references, with nulls refused.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::error::shmfifo_code::{ShmfifoErrorArgument, ShmfifoOk};
use crate::error::{Failure, Outcome};

#[cold]
#[inline(never)]
pub(crate) fn refuse(name: &str, why: &str) -> Failure {
    Failure::new(ShmfifoErrorArgument, &format!("`{name}` {why}"))
}

#[inline(always)]
pub(crate) fn required<T>(value: Option<T>, name: &str) -> Outcome<T> {
    value.ok_or_else(|| refuse(name, "is null"))
}

/// Hands a new object to C. The place is checked before the object is made, and is null on failure.
pub(crate) fn give<T>(
    place: Option<&mut MaybeUninit<*mut T>>,
    name: &str,
    make: impl FnOnce() -> Outcome<T>,
) -> Outcome {
    let place = required(place, name)?.write(std::ptr::null_mut());
    *place = Box::into_raw(Box::new(make()?));
    Ok(ShmfifoOk)
}

/// Fills an optional result.
#[inline(always)]
pub(crate) fn tell<T>(place: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}

/// Gives the caller a struct, cut or padded with zeros to the `size` that the caller was compiled with.
///
/// # Safety
/// `place` is null, or `size` bytes there are writable. `T` has no padding.
#[inline(always)]
pub(crate) unsafe fn tell_sized<T>(place: *mut T, size: usize, value: T) {
    /// It is apart, or the compiler would use its `memcpy` for the usual size too.
    #[cold]
    #[inline(never)]
    unsafe fn resized<T>(place: *mut u8, size: usize, value: T) {
        // SAFETY: the caller's promises, and no more is read than `value` holds.
        unsafe {
            place.write_bytes(0, size);
            place.copy_from((&raw const value).cast(), size.min(size_of::<T>()));
        }
    }
    // SAFETY: the caller's promises.
    unsafe {
        if !place.is_null() && size == size_of::<T>() {
            place.write(value);
        } else if !place.is_null() {
            resized(place.cast(), size, value);
        }
    }
}

/// Refuses a `size` that no release's struct has, where the first had `least`.
#[inline(always)]
pub(crate) fn check_size(size: usize, least: usize) -> Outcome<()> {
    let why = "is not that of the struct: pass its `sizeof`";
    if (least..=4096).contains(&size) { Ok(()) } else { Err(refuse("size", why)) }
}

#[inline(always)]
pub(crate) fn span(start: *mut c_void, len: usize) -> Outcome<NonNull<[u8]>> {
    let start = match NonNull::new(start.cast()) {
        Some(start) if len <= isize::MAX as usize => start,
        None if len == 0 => NonNull::dangling(),
        _ => return Err(refuse("buffer", "is null, or its length is negative")),
    };
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// # Safety
/// `start` is null, or `len` bytes there stay readable and unchanged for `'a`.
#[inline(always)]
pub(crate) unsafe fn readable<'a>(start: *const c_void, len: usize) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { span(start.cast_mut(), len)?.as_ref() })
}

/// # Safety
/// `start` is null, or `len` bytes there stay writable and otherwise unused for `'a`.
#[inline(always)]
pub(crate) unsafe fn writable<'a>(start: *mut c_void, len: usize) -> Outcome<&'a mut [u8]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { span(start, len)?.as_mut() })
}

/// # Safety
/// `start` is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Outcome<&'a str> {
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| refuse(name, "is not UTF-8"))
}

/// # Safety
/// `list` is null, or a list of C strings with a null at its end.
pub(crate) unsafe fn texts(list: *const *const c_char, name: &str) -> Outcome<Vec<String>> {
    // SAFETY: the caller's promise, and the list is read only as far as its null.
    unsafe {
        let all = (0..).map_while(|n| (!list.is_null()).then(|| *list.add(n)));
        all.take_while(|each| !each.is_null())
            .map(|each| text(each, name).map(String::from))
            .collect()
    }
}

/// Gives the caller a text and its NUL.
///
/// # Safety
/// As for [`writable`].
pub(crate) unsafe fn write_text(start: *mut c_char, room: usize, text: &str) -> Outcome<()> {
    let too_small = || refuse("room", &format!("is too small: it takes {} bytes", text.len() + 1));
    // SAFETY: the caller's promise.
    let place =
        unsafe { writable(start.cast(), room) }?.get_mut(..=text.len()).ok_or_else(too_small)?;
    place.copy_from_slice(&[text.as_bytes(), &[0]].concat());
    Ok(())
}
