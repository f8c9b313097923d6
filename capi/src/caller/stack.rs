//! The current thread's frames, from the system's unwinder.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

const MOST_FRAMES: usize = 128;
/// DWARF's numbers for the registers that a call preserves. Only those are known in an outer frame.
const PRESERVED: &[u16] = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => &[3, 6, 12, 13, 14, 15],
    b"aarch64" => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    _ => &[],
};

/// cbindgen:ignore
#[allow(unused_doc_comments, reason = "it keeps these out of the header")]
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
    /// The name and address of its function, if the dynamic linker knows them.
    pub(super) symbol: Option<(String, usize)>,
    /// The file of its code, and what the dynamic linker has added to that file's addresses.
    pub(super) path: String,
    pub(super) bias: usize,
    registers: [usize; PRESERVED.len()],
}

impl Frame {
    pub(super) fn register(&self, number: u16) -> Option<usize> {
        PRESERVED.iter().zip(self.registers).find(|(n, _)| **n == number).map(|(_, value)| value)
    }

    pub(super) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The call that returns to `pc`, as `addr2line` takes it.
    pub(super) fn offset_of(&self, pc: usize) -> String {
        format!("{}+{:#x}", self.file_name(), pc.wrapping_sub(self.bias + 1))
    }
}

type Seen = Vec<(usize, [usize; PRESERVED.len()])>;

extern "C" fn visit(context: *mut c_void, seen: *mut c_void) -> c_int {
    // SAFETY: `frames` passes its vector, and the unwinder a context in which these registers are known.
    let seen = unsafe {
        let registers = std::array::from_fn(|n| _Unwind_GetGR(context, PRESERVED[n].into()));
        let seen = &mut *seen.cast::<Seen>();
        seen.push((_Unwind_GetIP(context), registers));
        seen
    };
    c_int::from(seen.len() == MOST_FRAMES)
}

/// Innermost first. They end before any code that is in no file.
pub(super) fn frames() -> impl Iterator<Item = Frame> {
    let mut seen = Seen::with_capacity(MOST_FRAMES);
    // SAFETY: `visit` takes this vector, and does not unwind.
    unsafe { _Unwind_Backtrace(visit, (&raw mut seen).cast()) };
    seen.into_iter().map_while(|(pc, registers)| locate(pc, registers))
}

fn look_up(address: usize) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the call takes any address, and fills `info` if it succeeds.
    unsafe {
        let is_known = libc::dladdr(std::ptr::without_provenance(address), info.as_mut_ptr()) != 0;
        is_known.then(|| info.assume_init())
    }
}

fn locate(pc: usize, registers: [usize; PRESERVED.len()]) -> Option<Frame> {
    /// Where an ELF header says what kind of file it heads.
    const KIND: usize = 16;
    let info = look_up(pc.checked_sub(1)?)?;
    // SAFETY: the names and the file's header stay mapped while its code is, as code on this stack is.
    unsafe {
        let text = |text: *const c_char| CStr::from_ptr(text).to_string_lossy().into_owned();
        let symbol =
            (!info.dli_sname.is_null()).then(|| (text(info.dli_sname), info.dli_saddr.addr()));
        // For the program's own file, the dynamic linker knows only the word that started it.
        let program = look_up(libc::getauxval(libc::AT_ENTRY) as usize)?;
        let path = match program.dli_fbase == info.dli_fbase {
            true => std::env::current_exe().ok()?.display().to_string(),
            false => text(info.dli_fname),
        };
        let is_fixed = info.dli_fbase.byte_add(KIND).cast::<u16>().read() == libc::ET_EXEC;
        let bias = if is_fixed { 0 } else { info.dli_fbase.addr() };
        Some(Frame { pc, symbol, path, bias, registers })
    }
}
