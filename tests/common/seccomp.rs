//! Refusing system calls.

use nix::libc;

/// Makes the kernel refuse this thread the system call, as a container's filter would.
pub fn forbid(call: libc::c_long) {
    filter(&[call], libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, libc::SECCOMP_RET_ALLOW);
}

/// Makes any other system call of this thread kill the process.
pub fn allow_only(calls: &[libc::c_long]) {
    filter(calls, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS);
}

fn filter(calls: &[libc::c_long], if_listed: u32, otherwise: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32));
        steps.push(step(libc::BPF_RET | libc::BPF_K, 0, if_listed));
    }
    steps.push(step(libc::BPF_RET | libc::BPF_K, 0, otherwise));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the filter and its steps outlive the call, which copies them.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) }, 0);
}
