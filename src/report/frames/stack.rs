//! The current thread's frames, from the system's unwinder.

use std::ffi::{c_int, c_void};

/// DWARF's numbers for the registers that a call preserves. Only those are known in an outer frame.
const PRESERVED: &[u16] = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => &[3, 6, 12, 13, 14, 15],
    b"aarch64" => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    _ => &[],
};

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        user: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
}

pub(super) struct Frame {
    /// Where its call will return to.
    pub(super) pc: usize,
    registers: [usize; PRESERVED.len()],
}

impl Frame {
    /// The number and the value of each register that is known.
    pub(super) fn registers(&self) -> impl Iterator<Item = (u16, u64)> {
        PRESERVED.iter().copied().zip(self.registers.map(|value| value as u64))
    }
}

extern "C" fn visit(context: *mut c_void, seen: *mut c_void) -> c_int {
    // SAFETY: `frames` passes its vector, and the unwinder a context in which these registers are known.
    let seen = unsafe {
        let registers = std::array::from_fn(|n| _Unwind_GetGR(context, PRESERVED[n].into()));
        let seen = &mut *seen.cast::<Vec<Frame>>();
        seen.push(Frame { pc: _Unwind_GetIP(context), registers });
        seen
    };
    c_int::from(seen.len() == seen.capacity())
}

/// The `most` innermost frames, starting with the innermost.
pub(super) fn frames(most: usize) -> Vec<Frame> {
    let mut seen = Vec::<Frame>::with_capacity(most);
    // SAFETY: `visit` takes this vector, and does not unwind.
    unsafe { _Unwind_Backtrace(visit, (&raw mut seen).cast()) };
    seen
}
