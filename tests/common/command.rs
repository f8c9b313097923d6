//! Programs that a test runs as a user would.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::alarm;

/// The program, under a watchdog, with none of the caller's settings and no signal ignored.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
    let prepare = || {
        // `nohup` and a script's `&` leave signals ignored, and a shell cannot trap those.
        for number in Signal::iterator().filter(|s| !matches!(s, Signal::SIGKILL | Signal::SIGSTOP))
        {
            // SAFETY: this installs no handler.
            unsafe { signal(number, SigHandler::SigDfl) }?;
        }
        SigSet::empty().thread_set_mask()?;
        // This signal kills a launcher, whose ranks die with it.
        alarm::set(120);
        Ok(())
    };
    // SAFETY: between fork and exec it makes only system calls.
    unsafe { command.pre_exec(prepare) };
    command
}

/// The `shmfifo` command with these arguments.
pub fn shmfifo(words: &str) -> Command {
    let mut command = command(env!("CARGO_BIN_EXE_shmfifo"));
    command.args(words.split_whitespace());
    command
}
