//! Runs a job under a time limit, and says how it ended. `cargo compare` compiles this file too.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::rows::Failure;

/// How long a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(200);
/// What the programs say when one of their checks fails.
const COMPLAINTS: [&str; 4] =
    ["wrong or out of order", "wrong payload", "wrong result", "sum is wrong"];

/// Set by a signal to end. The job has a process group of its own, which the terminal does not signal.
static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::default();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        signal_hook::flag::register(signal as i32, Arc::clone(&flag)).expect("it can be caught");
    }
    flag
});

pub struct Ended {
    pub failure: Option<Failure>,
    pub time: Duration,
    pub output: String,
    pub errors: String,
}

pub fn run(mut command: Command, limit: Duration) -> Result<Ended> {
    let is_interrupted = || IS_INTERRUPTED.load(Ordering::Relaxed);
    ensure!(!is_interrupted(), "interrupted");
    // Files, since a rank that outlived its launcher would hold a pipe open.
    let file = || tempfile::tempfile().context("cannot make a file in TMPDIR");
    let (output, errors) = (file()?, file()?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let (start, program) = (Instant::now(), command.get_program().display().to_string());
    let child = command.process_group(0).spawn();
    let mut child = child.with_context(|| format!("cannot run `{program}`"))?;
    let (group, (sender, end)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait()));

    let mut stopped: Option<Instant> = None;
    let status = loop {
        if let Ok(status) = end.recv_timeout(TICK) {
            break status?;
        }
        // A signal fails only if the job has just ended.
        if stopped.is_some_and(|since| since.elapsed() > GRACE) {
            _ = killpg(group, Signal::SIGKILL);
        } else if stopped.is_none() && (is_interrupted() || start.elapsed() > limit) {
            _ = killpg(group, Signal::SIGTERM);
            stopped = Some(Instant::now());
        }
    };
    let time = start.elapsed();
    ensure!(!is_interrupted(), "interrupted");
    let (output, errors) = (text_of(output)?, text_of(errors)?);
    let failure = match stopped {
        None if status.success() => None,
        _ if COMPLAINTS.iter().any(|words| errors.contains(words)) => Some(Failure::Wrong),
        Some(_) => Some(Failure::Late),
        None => Some(Failure::Crashed),
    };
    Ok(Ended { failure, time, output, errors })
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(script: &str, limit: Duration) -> (Option<Failure>, String) {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        run(command, limit).map(|ended| (ended.failure, ended.output)).unwrap()
    }

    #[test]
    fn a_job_ends_well_or_fails_in_one_of_three_ways() {
        assert_eq!(ending("echo row", Duration::MAX), (None, "row\n".into()));
        assert_eq!(ending("exit 3", Duration::MAX).0, Some(Failure::Crashed));
        assert_eq!(ending("echo wrong payload >&2; exit 1", Duration::MAX).0, Some(Failure::Wrong));
        assert_eq!(ending("trap 'exit 0' TERM; sleep 99", Duration::ZERO).0, Some(Failure::Late));
    }
}
