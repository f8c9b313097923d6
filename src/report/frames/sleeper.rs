//! The frames of another process's first thread while that sleeps in the kernel, read without disturbing it.
//!
//! A signal or a tracer would cut some sleeps short. `/proc` gives only two registers, and the files' unwind tables give
//! the rest as far as inner frames have saved it. It needs the same permission as the kernel copy, and knows only x86-64.

use std::fs::File;
use std::os::unix::fs::FileExt;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use object::{Object, ObjectSection};

use super::code::Mapping;

/// A frame's instruction, its stack pointer, and its frame pointer if that is known.
#[derive(Clone, Copy)]
struct Registers {
    pc: u64,
    sp: u64,
    bp: Option<u64>,
}

/// The address that each frame's call returns to, starting with the system call's. There are none if the thread runs.
pub(super) fn addresses(process: &str, mappings: &[Mapping], most: usize) -> Option<Vec<u64>> {
    let read_state = || std::fs::read_to_string(format!("/proc/{process}/syscall")).ok();
    let state = read_state().filter(|_| cfg!(target_arch = "x86_64"))?;
    let mut words = state
        .split_whitespace()
        .rev()
        .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let first = Registers { pc: words.next()??, sp: words.next()??, bp: None };
    // It is copied at once, since the thread may wake.
    let mut stack = vec![0; 256 << 10];
    let len =
        File::open(format!("/proc/{process}/mem")).ok()?.read_at(&mut stack, first.sp).ok()?;
    let word = |address: u64| {
        let rest = stack[..len].get(usize::try_from(address.checked_sub(first.sp)?).ok()?..)?;
        Some(u64::from_ne_bytes(*rest.first_chunk()?))
    };
    let frames = std::iter::successors(Some(first), |&frame| {
        let mapping = mappings.iter().find(|mapping| mapping.addresses.contains(&frame.pc))?;
        step_out(frame, mapping, process, word)
    });
    (read_state()? == state).then(|| frames.take(most).map(|frame| frame.pc).collect())
}

fn step_out(
    frame: Registers,
    mapping: &Mapping,
    process: &str,
    word: impl Fn(u64) -> Option<u64>,
) -> Option<Registers> {
    let (bytes, _) = mapping.open(process)?;
    let file = object::File::parse(&*bytes).ok()?;
    let (index, tables) =
        (file.section_by_name(".eh_frame_hdr")?, file.section_by_name(".eh_frame")?);
    let bases =
        BaseAddresses::default().set_eh_frame_hdr(index.address()).set_eh_frame(tables.address());
    let index = EhFrameHdr::new(index.data().ok()?, NativeEndian).parse(&bases, 8).ok()?;
    let (tables, mut context) =
        (EhFrame::new(tables.data().ok()?, NativeEndian), UnwindContext::new());
    let call = mapping.number(frame.pc, &file)?.checked_sub(1)?;
    let row = index
        .table()?
        .unwind_info_for_address(&tables, &bases, &mut context, call, EhFrame::cie_from_offset)
        .ok()?;
    let sp = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
            frame.sp.wrapping_add_signed(offset)
        }
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
            frame.bp?.wrapping_add_signed(offset)
        }
        _ => return None,
    };
    let saved = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => word(sp.wrapping_add_signed(offset)),
        _ => None,
    };
    Some(Registers { pc: saved(X86_64::RA)?, sp, bp: saved(X86_64::RBP).or(frame.bp) })
}
