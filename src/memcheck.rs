//! Telling Valgrind's memcheck what it cannot see of a copy between two processes.
//!
//! Valgrind takes a *client request* through a run of instructions that does nothing on a real CPU.
//! On CPUs other than x86-64 and AArch64 no request is made.

/// The numbers that `valgrind.h` and `memcheck.h` give these requests, which never change.
const CHANGE_ERR_DISABLEMENT: usize = 0x1801;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

/// Says that another process has written `bytes`, or will before this one reads them.
pub fn mark_written(bytes: &[u8]) {
    request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, bytes.as_ptr().addr(), bytes.len());
}

/// Runs a system call that only copies bytes, which may include uninitialised padding. Memcheck
/// would take that for a use of them.
pub fn unchecked<T>(copy: impl FnOnce() -> T) -> T {
    request(CHANGE_ERR_DISABLEMENT, 1, 0);
    let result = copy();
    request(CHANGE_ERR_DISABLEMENT, -1isize as usize, 0);
    result
}

fn request(number: usize, first: usize, second: usize) {
    let _words = [number, first, second, 0, 0, 0];
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri)))]
    // SAFETY: The rotations add up to two whole turns and the exchange is of a register with itself,
    // so only the flags change. Valgrind reads the six words and puts its answer in `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") _words.as_ptr(), inout("rdx") 0usize => _, options(nostack),
        );
    }
    #[cfg(all(target_arch = "aarch64", target_pointer_width = "64", not(miri)))]
    // SAFETY: The rotations add up to two whole turns and the `orr` is of a register with itself, so
    // nothing changes. Valgrind reads the six words and puts its answer in `x3`.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") _words.as_ptr(), inout("x3") 0usize => _, options(nostack),
        );
    }
}
