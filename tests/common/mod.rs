//! The harness for tests whose ranks are real processes.
//!
//! A rank is the test binary run again for the same test. It repeats the test's code, skips every
//! job before its own, runs its part and exits. So code outside a job must be cheap, and must reach
//! the same jobs in the same order each time.

#![allow(dead_code, reason = "each test binary uses its own part of the harness")]

pub mod cpus;
pub mod rank;
pub mod seccomp;
pub mod traffic;
mod watchdog;

use std::cell::Cell;
use std::io::stdin;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use shmfifo::{Config, Segment};

use self::rank::Role;
use self::watchdog::Processes;

/// The default limit, then limits of 1 and 2.
pub fn limits() -> [Config; 3] {
    [Config::new(), Config::new().free_list_limit(1), Config::new().free_list_limit(2)]
}

/// Asserts that a result is an error of this shape, whose message has each of these words.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $shape:pat $(, $word:expr)* $(,)?) => {{
        let error = $result.map(drop).expect_err("the call should fail");
        assert!(matches!(error, $shape), "{error:?}");
        $(assert!(error.to_string().contains($word), "`{error}` lacks `{}`", $word);)*
    }};
}

/// Some ranks to be run as processes. The test fails unless each returns in time.
#[must_use]
pub struct Job<'a> {
    ranks: usize,
    config: Config,
    active: Vec<usize>,
    killed: Vec<usize>,
    variables: Vec<(&'a str, &'a str)>,
    deadline: Duration,
    check_stderr: Option<StderrCheck<'a>>,
}

type StderrCheck<'a> = Box<dyn FnOnce(&[String]) + 'a>;

impl<'a> Job<'a> {
    pub fn new(ranks: usize, config: &Config) -> Self {
        Self {
            ranks,
            config: config.clone(),
            active: (0..ranks).collect(),
            killed: Vec::new(),
            variables: Vec::new(),
            deadline: Duration::from_secs(120),
            check_stderr: None,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Starts only these ranks.
    pub fn only(self, ranks: &[usize]) -> Self {
        Self { active: ranks.to_vec(), ..self }
    }

    /// Expects `rank` to end by [`rank::die`].
    pub fn killed(mut self, rank: usize) -> Self {
        self.killed.push(rank);
        self
    }

    /// Sets a variable in every rank. Ranks inherit no `SHMFIFO_*` variable.
    pub fn env(mut self, name: &'a str, value: &'a str) -> Self {
        self.variables.push((name, value));
        self
    }

    /// When the watchdog ends the job. The default is two minutes.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Has the parent pass each started rank's standard error to `check`, once the job succeeds.
    pub fn check_stderr(self, check: impl FnOnce(&[String]) + 'a) -> Self {
        Self { check_stderr: Some(Box::new(check)), ..self }
    }

    /// Runs `body` in each rank, with a segment that it inherits as its standard input.
    pub fn run(self, body: impl FnOnce(&Segment, usize)) {
        self.launch(true, |rank| {
            let inherited = stdin().as_fd().try_clone_to_owned().unwrap();
            body(&Segment::from_fd(inherited).unwrap(), rank);
        });
    }

    /// Runs `body` in each rank, with nothing in common but [`rank::directory`].
    pub fn run_without_segment(self, body: impl FnOnce(usize)) {
        self.launch(false, body);
    }

    fn launch(self, with_segment: bool, body: impl FnOnce(usize)) {
        thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });
        let job = JOBS.replace(JOBS.get() + 1);
        match Role::of_this_process() {
            Some(role) if role.job == job => role.play(body),
            Some(_) => {}
            None => self.supervise(job, with_segment),
        }
    }

    fn supervise(self, job: usize, with_segment: bool) {
        // One job at a time, so that a small machine is not swamped.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);

        let segment =
            with_segment.then(|| Segment::create_unnamed(self.ranks, &self.config).unwrap());
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut processes = Processes::new(directory.path());
        for &rank in &self.active {
            let mut command = self.same_test();
            Role { job, rank, directory: directory.path().to_owned() }.assign(&mut command);
            command.stdin(segment.as_ref().map_or_else(Stdio::null, |segment| {
                segment.as_fd().try_clone_to_owned().unwrap().into()
            }));
            processes.start(rank, command, self.killed.contains(&rank));
        }
        match processes.watch(self.deadline) {
            Ok(stderr) => self.check_stderr.into_iter().for_each(|check| check(&stderr)),
            Err(report) => panic!("job {job}, with {:?}: {report}", self.config),
        }
    }

    fn same_test(&self) -> Command {
        let thread = std::thread::current();
        let test = thread.name().expect("a job starts on its test's own thread");
        // An emulator runs only the program that it is given, not those which that starts.
        let emulator = std::env::var_os("TEST_EMULATOR");
        let mut words = emulator.into_iter().chain([std::env::current_exe().unwrap().into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.args([test, "--exact", "--nocapture", "--quiet"]);
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().to_ascii_uppercase().starts_with("SHMFIFO_") {
                command.env_remove(name);
            }
        }
        command.envs(self.variables.iter().copied());
        command
    }
}
