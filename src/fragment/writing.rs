//! Putting a send's bytes where its route leads, and publishing them.

use super::link::Route;
use super::outbox::Outbox;
use super::slot::{Kind, SINGLE_MAX};
use crate::copy::{copy, copy_fresh, gather_long};
use crate::error::Result;
use crate::segment::layout::SLOT;

impl<B: AsRef<[u8]>> Outbox<B> {
    /// Sends `header` followed by `payload`. False if there is no room.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<bool> {
        Ok(self.write_single(dest, tag, (header, payload), || ())
            || self.write_any(dest, tag, header, payload)?)
    }

    /// The short way, for what fits one slot that is known to be free. It calls `once_sure` first, so that
    /// its caller has nothing to keep in registers meanwhile.
    #[inline(always)]
    pub(crate) fn write_single(
        &mut self,
        dest: usize,
        tag: u8,
        (header, payload): (&[u8], &[u8]),
        once_sure: impl FnOnce(),
    ) -> bool {
        let len = header.len() + payload.len();
        if len > SINGLE_MAX {
            return false;
        }
        let Some(link) = self.clear_link(dest, len) else { return false };
        link.write_single(
            tag,
            len,
            #[inline(always)]
            |to| {
                once_sure();
                gather(to, header, payload);
            },
        );
        true
    }

    /// The same for what fits the slots that are known to be free, after a short header.
    #[inline(always)]
    pub(crate) fn write_slots(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> bool {
        let len = header.len() + payload.len();
        let parts = SINGLE_MAX.checked_sub(header.len()).and_then(|n| payload.split_at_checked(n));
        let Some((start, rest)) = parts else { return false };
        let Some(link) = self.clear_link(dest, len) else { return false };
        {
            let bytes = &mut *link.lane.inline(len);
            let (first, others) = bytes.split_at_mut(SINGLE_MAX);
            // The reader polls the first slot, and would take it back while we wrote the others.
            copy(others, rest);
            gather(first, header, start);
        }
        link.publish(tag, len, Kind::Inline);
        true
    }

    #[inline(never)]
    pub(super) fn write_any(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<bool> {
        if self.write_slots(dest, tag, header, payload) {
            return Ok(true);
        }
        let len = header.len() + payload.len();
        let Some(route) = self.make_room(dest, len)? else { return Ok(false) };
        if let Route::Pieces = route {
            self.prepare_stage(len)?;
        }
        self.begin_send(dest, payload.len());
        let non_temporal =
            matches!(route, Route::Fragment(_)) && self.is_non_temporal(dest, payload.len());
        self.put(dest, tag, len, (route, non_temporal), |to| {
            gather_long(to, header, payload, non_temporal)
        });
        Ok(true)
    }

    /// Sends the `len` bytes that `fill` writes. If `non_temporal`, it is given a fragment's whole lines.
    #[inline(always)]
    pub(super) fn put(
        &mut self,
        dest: usize,
        tag: u8,
        len: usize,
        (route, non_temporal): (Route, bool),
        fill: impl FnOnce(&mut [u8]),
    ) {
        match route {
            Route::Inline => fill(&mut self.links[dest].lane.inline(len)),
            Route::Fragment(class) => {
                let room = if non_temporal { len.next_multiple_of(SLOT) } else { len };
                fill(&mut self.pool.next_free(class, room));
            }
            Route::Pieces => fill(&mut self.stage),
        }
        self.publish(dest, tag, len, route);
    }

    /// Sends the first `len` bytes of the place that `route` leads to.
    #[inline(always)]
    pub(super) fn publish(&mut self, dest: usize, tag: u8, len: usize, route: Route) {
        match route {
            Route::Inline => self.links[dest].publish(tag, len, Kind::Inline),
            Route::Fragment(class) => {
                self.links[dest].publish_fragment(&mut self.pool, class, tag, len);
                self.holders.insert(dest);
            }
            Route::Pieces => self.enqueue_stage(dest, tag, len),
        }
    }
}

#[inline(always)]
fn gather(to: &mut [u8], header: &[u8], payload: &[u8]) {
    let (first, second) = to.split_at_mut(header.len());
    copy(first, header);
    copy_fresh(second, payload);
}
