//! Messages as items of a plain type: what can hold them, and counting them.

use bytemuck::Pod;

use crate::address::Status;
use crate::buffer::{Lease, Span};
use crate::error::{Error, Result};

/// One item, or a slice, an array or a vector of them. It cannot be named outside the crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one `{I}`, nor a slice, an array or a vector of them"
)]
pub trait Items<I> {
    fn items(&self) -> &[I];
    fn items_mut(&mut self) -> &mut [I];
}

impl<I> Items<I> for I {
    #[inline(always)]
    fn items(&self) -> &[I] {
        std::slice::from_ref(self)
    }

    #[inline(always)]
    fn items_mut(&mut self) -> &mut [I] {
        std::slice::from_mut(self)
    }
}

macro_rules! like_a_slice {
    ($([$($parameter:tt)*] $holder:ty),*) => {$(
        impl<I, $($parameter)*> Items<I> for $holder {
            #[inline(always)]
            fn items(&self) -> &[I] {
                self
            }

            #[inline(always)]
            fn items_mut(&mut self) -> &mut [I] {
                self
            }
        }
    )*};
}

like_a_slice!([] [I], [const N: usize] [I; N], [] Vec<I>);

/// Items for a nonblocking send to keep: a vector, or a reference to any [`Items`].
///
/// It cannot be named outside the crate, so every lease that it gives lasts for `'a`.
pub trait Outgoing<'a, I> {
    fn lease(self) -> Lease<I>;
}

/// Room for a nonblocking receive to keep: a vector, or a mutable reference to any [`Items`].
///
/// As with [`Outgoing`], every lease lasts for `'a`. It is also writable.
pub trait Incoming<'a, I> {
    fn lease(self) -> Lease<I>;
}

impl<'a, I: Pod, S: Items<I> + ?Sized> Outgoing<'a, I> for &'a S {
    #[inline(always)]
    fn lease(self) -> Lease<I> {
        Lease::borrowed(Span::reading(bytemuck::cast_slice(self.items())))
    }
}

impl<'a, I: Pod, S: Items<I> + ?Sized> Incoming<'a, I> for &'a mut S {
    #[inline(always)]
    fn lease(self) -> Lease<I> {
        Lease::borrowed(Span::writing(bytemuck::cast_slice_mut(self.items_mut())))
    }
}

impl<I: Pod> Outgoing<'_, I> for Vec<I> {
    fn lease(self) -> Lease<I> {
        self.into()
    }
}

impl<I: Pod> Incoming<'_, I> for Vec<I> {
    fn lease(self) -> Lease<I> {
        self.into()
    }
}

/// Turns a length in bytes into one in items.
#[inline(always)]
pub(super) fn counted<I>(status: Status) -> Result<Status> {
    let (Status { rank, tag, len }, size) = (status, size_of::<I>());
    if len.is_multiple_of(size) {
        return Ok(Status { len: len / size, ..status });
    }
    std::hint::cold_path();
    Err(Error::PartialItem { rank, tag, len, item: std::any::type_name::<I>(), size })
}

/// A vector that a message of so many bytes fills.
pub(super) fn room_for<I: Pod>(status: Status) -> Result<Vec<I>> {
    let len = counted::<I>(status)?.len;
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { what: "a message's vector" })
}
