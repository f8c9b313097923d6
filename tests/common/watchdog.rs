//! The parent's side of the harness: it starts ranks, waits for them, and reports on a failure.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::libc::SIGKILL;

use super::rank::{PLAYED, state};

/// A job's processes. Dropping this kills those that still run.
pub(super) struct Processes<'a> {
    directory: &'a Path,
    all: Vec<Process>,
}

struct Process {
    rank: usize,
    child: Child,
    is_to_be_killed: bool,
    status: Option<ExitStatus>,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl<'a> Processes<'a> {
    pub(super) fn new(directory: &'a Path) -> Self {
        Self { directory, all: Vec::new() }
    }

    pub(super) fn start(&mut self, rank: usize, mut command: Command, is_to_be_killed: bool) {
        // Files, because a full pipe would block the rank.
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| self.directory.join(format!("{name} {rank}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command.spawn().unwrap();
        self.all.push(Process { rank, child, is_to_be_killed, status: None, stdout, stderr });
    }

    /// Each rank's standard error, or a report as soon as one fails or time runs out.
    pub(super) fn watch(mut self, deadline: Duration) -> Result<Vec<String>, String> {
        let start = Instant::now();
        let failure = loop {
            for process in &mut self.all {
                process.status = process.child.try_wait().unwrap();
            }
            if let Some(failed) = self.all.iter().find(|process| process.has_failed()) {
                break format!("rank {} failed", failed.rank);
            }
            if self.all.iter().all(|process| process.status.is_some()) {
                println!("a job of {} processes took {:.1?}", self.all.len(), start.elapsed());
                return Ok(self.all.iter().map(|process| read(&process.stderr)).collect());
            }
            if start.elapsed() > deadline {
                break format!("still running after {deadline:?}");
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        Err(self.all.iter().map(Process::describe).fold(failure, |report, rank| report + &rank))
    }
}

impl Process {
    fn has_failed(&self) -> bool {
        self.status.is_some_and(|status| match self.is_to_be_killed {
            true => status.signal() != Some(SIGKILL),
            false => status.code() != Some(PLAYED),
        })
    }

    fn describe(&self) -> String {
        let pid = self.child.id();
        let state = match self.status {
            Some(status) if status.code() == Some(PLAYED) => "finished".into(),
            Some(status) => status.to_string(),
            None => threads(pid),
        };
        let output = read(&self.stdout).replace("running 1 test", "") + &read(&self.stderr);
        format!("\n--- rank {} (process {pid}): {state}\n{}", self.rank, output.trim())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `Child` signals nothing once the process has been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What each thread but the test runner's is doing, and where in the kernel it waits.
fn threads(pid: u32) -> String {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let ids = tasks.filter_map(|task| task.file_name().to_str()?.parse::<u32>().ok());
    let describe = |id| format!("{} in {}", state(id), read(format!("/proc/{id}/wchan")));
    ids.filter(|&id| id != pid).map(describe).collect::<Vec<_>>().join(", ")
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
