//! The `shmfifo` command and the examples, run as a user would run them.

#[path = "common/command.rs"]
mod command;
#[path = "common/cpus.rs"]
mod cpus;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::pty::openpty;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{Pid, setsid};

use self::command::{command, shmfifo};

fn run_script(options: &str, script: &str) -> Command {
    let mut command = shmfifo(&format!("run {options} sh -c"));
    command.arg(script);
    command
}

/// The exit code, standard output and standard error.
fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

/// Checks the exit code and some words on standard error, and returns standard output.
#[track_caller]
fn check(command: &mut Command, code: i32, words: &[&str]) -> String {
    let (ended, stdout, stderr) = outcome(command);
    assert_eq!(ended, Some(code), "{command:?}: {stderr}");
    assert!(words.iter().all(|word| stderr.contains(word)), "{command:?}: {stderr}");
    stdout
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn run_gives_each_rank_its_number_and_only_rank_0_the_input() {
    let mut command = run_script("-n 3", "echo $SHMFIFO_RANK $(head -c 1 | wc -c)");
    let stdout = check(command.stdin(fs::File::open("/dev/zero").unwrap()), 0, &[]);
    assert_eq!(sorted_lines(&stdout), ["0 1", "1 0", "2 0"]);
}

#[test]
fn run_ends_the_job_with_the_status_of_the_rank_that_failed() {
    let others_linger =
        |end| format!("[ $SHMFIFO_RANK = 1 ] && {end}; trap '' TERM; exec sleep 99");
    check(&mut run_script("-n 3", &others_linger("exit 7")), 7, &["rank 1 exited with status 7"]);
    check(&mut run_script("-n 2", &others_linger("kill -9 $$")), 137, &["rank 1", "SIGKILL"]);
    check(&mut run_script("-n 1", "kill -40 $$"), 168, &["rank 0 was killed by signal 40"]);
}

#[test]
fn run_reaps_children_that_are_not_ranks() {
    let rank = "while [ -e /proc/$0 ]; do sleep 0.01; done";
    let script = format!("sleep 0.2 & exec $0 run -n 1 sh -c '{rank}' $!");
    check(command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_shmfifo")]), 0, &[]);
}

#[test]
fn run_hears_of_its_ranks_though_its_parent_ignored_sigchld() {
    let mut command = run_script("-n 2", "exit 3");
    // SAFETY: it installs no handler.
    let ignore = || Ok(unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }.map(drop)?);
    // SAFETY: between fork and exec it makes only one system call.
    check(unsafe { command.pre_exec(ignore) }, 3, &["exited with status 3"]);
}

#[test]
fn run_notices_a_rank_that_ends_while_others_are_still_being_started() {
    let script = "[ $SHMFIFO_RANK = 0 ] && exit 7; exec sleep 999";
    check(&mut run_script("-n 100", script), 7, &["rank 0 exited with status 7"]);
}

#[test]
fn a_typed_interrupt_reaches_each_rank_once_whether_or_not_it_has_left_the_group() {
    let terminal = openpty(None, None).unwrap();
    let counts =
        "trap 'echo $SHMFIFO_RANK' INT; trap 'exit 0' USR1; echo; while :; do sleep .05; done";
    let mut command =
        run_script("-n 2", r#"[ $SHMFIFO_RANK = 1 ] && exec setsid sh -c "$0"; eval "$0""#);
    command.arg(counts).stdin(terminal.slave).stdout(Stdio::piped());
    let take_terminal = || {
        // The watchdog's signal cannot end a stopped launcher. The end of this thread can.
        set_pdeathsig(Signal::SIGKILL)?;
        setsid()?;
        // SAFETY: the request takes no pointer.
        Ok(Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) }).map(drop)?)
    };
    // SAFETY: between fork and exec it makes only system calls.
    let mut launcher = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();
    let (stdout, (sender, lines)) = (launcher.stdout.take().unwrap(), mpsc::channel());
    std::thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|l| sender.send(l)));
    let line = || lines.recv_timeout(Duration::from_secs(60)).map(Result::unwrap);
    let signal = |signal| kill(Pid::from_raw(launcher.id().cast_signed()), signal).unwrap();
    assert_eq!([line().unwrap(), line().unwrap()], ["", ""]);
    // While it is stopped, rank 0 takes the terminal's signal, which a second could not merge with.
    signal(Signal::SIGSTOP);
    let mut keys = fs::File::from(terminal.master);
    keys.write_all(b"\x03").unwrap();
    assert_eq!(line().unwrap(), "0");
    signal(Signal::SIGCONT);
    assert_eq!(line().unwrap(), "1");
    signal(Signal::SIGUSR1);
    assert_eq!(line(), Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!(launcher.wait().unwrap().code(), Some(0));
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_not_a_signal() {
    for limit in [0, 1 << 20] {
        let mut command = shmfifo("run -n 2 true");
        // SAFETY: between fork and exec it makes only one system call.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_FSIZE, limit, limit)?)) };
        check(&mut command, 1, &["ulimit -f"]);
    }
}

#[test]
fn run_reports_a_program_that_it_cannot_start() {
    check(&mut shmfifo("run -n 2 /no/such/program"), 127, &["cannot run /no/such/program"]);
    check(&mut shmfifo("run -n 2 /dev/null"), 126, &["cannot run /dev/null"]);
}

#[test]
fn run_binds_ranks_to_the_allowed_cpus_in_turn() {
    let script = "echo $SHMFIFO_RANK $(grep Cpus_allowed_list /proc/$$/status | cut -f 2)";
    let (stdout, cpus) = (check(&mut run_script("-n 3 --bind", script), 0, &[]), cpus::allowed());
    assert_eq!(sorted_lines(&stdout), [0, 1, 2].map(|n| format!("{n} {}", cpus[n % cpus.len()])));
}

/// Starts two ranks that sleep, and signals their launcher. It returns once both have ended.
fn signal_sleepers(signal: Signal) -> Child {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut command = run_script("-n 2", "echo ready; exec sleep 999");
    command.env("SHMFIFO_DIR", directory.path()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut launcher = command.spawn().unwrap();
    let mut stdout = BufReader::new(launcher.stdout.take().unwrap());
    assert_eq!(stdout.by_ref().lines().take(2).count(), 2);
    kill(Pid::from_raw(launcher.id().cast_signed()), signal).unwrap();
    // The pipe ends when no process has it any more.
    assert_eq!(stdout.lines().count(), 0);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0, "a file was left behind");
    launcher
}

#[test]
fn run_forwards_signals_and_leaves_nothing_behind() {
    for signal in [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2] {
        assert_eq!(signal_sleepers(signal).wait().unwrap().code(), Some(128 + signal as i32));
    }
}

#[test]
fn ranks_do_not_outlive_a_launcher_that_is_killed() {
    assert_eq!(signal_sleepers(Signal::SIGKILL).wait().unwrap().code(), None);
}

#[test]
fn every_safe_pattern_finishes_with_no_loan_and_prints_its_row() {
    let names = ["incast", "funnel", "laggard", "collectives", "burst", "reverse", "queued"];
    for name in names {
        for (bytes, budget) in [(2500, "8m"), (8, "0"), (40_000, "64k")] {
            let mut command = shmfifo(&format!("stress {name} 300 {bytes} -n 3 --lag 0"));
            let (code, stdout, stderr) = outcome(command.env("SHMFIFO_BUDGET", budget));
            assert_eq!((code, &*stderr), (Some(0), ""), "{command:?}");
            let start = format!("{name} ranks=3 count=300 bytes={bytes} peak=");
            assert!(stdout.starts_with(&start) && stdout.ends_with(" MiB\n"), "{stdout}");
        }
    }
}

#[test]
fn headon_finishes_with_loans_and_is_named_without() {
    check(&mut shmfifo("stress headon 5000"), 0, &["is lending memory"]);
    let cycle = ["deadlock", "rank 0 sends 2500 bytes with tag 1 to rank 1", "rank 1 sends"];
    check(shmfifo("stress headon 5000").env("SHMFIFO_BUDGET_POLICY", "error"), 1, &cycle);
    check(&mut shmfifo("stress headon 1 1000000"), 1, &["deadlock", "sends 1000000 bytes"]);
}

#[test]
fn following_a_deadlocks_advice_cures_it() {
    let cases: [(_, &[_]); 6] = [
        ("1 100k", &[]),
        ("1 10M", &[]),
        ("1 10M", &[("SHMFIFO_EAGER_LIMIT", "1G")]),
        ("1 8", &[("SHMFIFO_BUDGET", "0")]),
        ("5000", &[("SHMFIFO_BUDGET_POLICY", "error")]),
        ("5000", &[("SHMFIFO_LOAN_CEILING", "1k")]),
    ];
    for (size, settings) in cases {
        let headon = || {
            let mut command = shmfifo(&format!("stress headon {size} -n 3"));
            command.envs(settings.iter().copied());
            command
        };
        let (_, _, report) = outcome(&mut headon());
        assert_eq!(report.matches("deadlock among").count(), 1, "{report}");
        let advice =
            report.lines().find_map(|line| line.strip_prefix("Post receives before sending, or "));
        for cure in advice.expect(&report).trim_end_matches('.').split(", or ") {
            // Each setting goes to the value that it names, or else far up.
            let changes = cure.split_once(' ').unwrap().1.split(" and ");
            let changes =
                changes.map(|change| change.split_once(" to ").unwrap_or((change, "100M")));
            check(headon().envs(changes), 0, &[]);
        }
    }
}

#[test]
fn a_full_standard_error_changes_no_exit_status() {
    for (words, code) in [
        ("inspect /no/such/file", 1),
        ("run -n 2 false", 1),
        ("stress headon 1 1M", 1),
        ("nonsense", 2),
    ] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(shmfifo(words).stderr(full).status().unwrap().code(), Some(code), "{words}");
    }
}

#[test]
fn a_burst_under_any_address_space_limit_finishes_or_reports_it() {
    let mut codes = Vec::new();
    for (pattern, limit) in ["20000 100", "20000 8"].into_iter().flat_map(|pattern| {
        (16..64).step_by(3).map(move |mebibytes: u64| (pattern, mebibytes << 20))
    }) {
        let mut command = shmfifo(&format!("stress burst {pattern} -n 3"));
        // SAFETY: between fork and exec it makes only one system call.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_AS, limit, limit)?)) };
        let (code, _, stderr) = outcome(&mut command);
        let reported = code == Some(1) && stderr.contains("memory") && !stderr.contains("wrong");
        assert!(code == Some(0) || reported, "{pattern} within {limit}: {code:?}, {stderr}");
        codes.push(code);
    }
    assert!(codes.contains(&Some(0)) && codes.contains(&Some(1)), "{codes:?}");
}

#[test]
fn bad_arguments_are_refused_with_the_reason() {
    let cases = [
        ("", 2, "Usage"),
        ("run -n 2", 2, "PROGRAM"),
        ("run -n 0 true", 1, "1 to 1024"),
        ("stress flood 10", 2, "incast"),
        ("stress incast 0", 2, "COUNT"),
        ("stress incast 10 7", 1, "at least 8"),
        ("stress incast 10 lots", 2, "lots"),
        ("stress incast 10 -n 1", 2, "2..=1024"),
        ("bench --layer pigeon", 2, "fragment"),
    ];
    for (words, code, reason) in cases {
        assert_eq!(check(&mut shmfifo(words), code, &[reason]), "");
    }
    check(shmfifo("run -n 1 true").env("SHMFIFO_BUDGET", "lots"), 1, &["SHMFIFO_BUDGET"]);
}

fn assert_bench_prints_rows(words: &[&str]) {
    let stdout = check(&mut shmfifo("bench --layer fragment --rows"), 0, words);
    let mut kinds = Vec::new();
    for row in stdout.lines() {
        let fields: Vec<_> = row.split(' ').collect();
        let [test, bytes, value, unit, before, after] = fields[..] else { panic!("{row}") };
        assert!([bytes, value, before, after].iter().all(|n| n.parse::<f64>().is_ok()), "{row}");
        kinds.push((test, unit));
    }
    kinds.dedup();
    assert_eq!(kinds, [("latency", "ns"), ("rate", "M/s"), ("bandwidth", "GB/s")]);
}

#[test]
fn bench_prints_rows_of_six_fields() {
    assert_bench_prints_rows(&[]);
}

#[test]
fn bench_times_collectives_in_the_message_layer() {
    let table = check(&mut shmfifo("bench --layer message"), 0, &[]);
    let rows = |name| table.lines().filter(|row| row.trim_start().starts_with(name)).count();
    assert_eq!(["barrier", "broadcast", "allreduce"].map(rows), [1, 4, 4], "{table}");
}

#[test]
fn bench_works_on_one_cpu_and_says_so() {
    cpus::bind(cpus::allowed()[0]);
    assert_bench_prints_rows(&["only one CPU"]);
}

/// The path of an example. Cargo does not build them for a single test, so this asks it to.
fn example(name: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    // With the whole workspace's features, nothing that the README's command built is built again.
    cargo.args(["build", "--workspace", "--profile=test", "--message-format=json"]);
    cargo.args(["--example", name]);
    let reports = check(&mut cargo, 0, &[]);
    let (_, path) = reports.rsplit_once(r#""executable":""#).unwrap();
    path.split('"').next().unwrap().into()
}

#[test]
fn the_solver_example_finds_the_exact_peak() {
    // With 200 points, the solution is `n * (201 - n) / 2`.
    let said = check(&mut command(&example("solver")), 0, &[]);
    assert!(said.ends_with("peaks at 5050.0\n"), "{said}");
}

#[test]
fn the_halo_example_keeps_its_heat_with_a_launcher_or_without() {
    let halo = example("halo");
    let alone = check(shmfifo("run -n 1").arg(&halo), 0, &[]);
    assert!(alone.ends_with("holds 1000.000, of which rank 0 has 1000.000\n"), "{alone}");
    let launched = check(&mut command(&halo), 0, &[]);
    assert!(launched.contains("the ring holds 1000.000"), "{launched}");
    // A rank of another program's second job would start the launcher with this variable.
    let mut nested = shmfifo("run -n 4");
    assert_eq!(check(nested.arg(&halo).env("SHMFIFO_LAUNCH", "1"), 0, &[]), launched);
}

#[test]
fn the_other_examples_that_launch_themselves_get_their_answers() {
    for (name, answer) in [
        ("farm", "there are 78498 primes below a million\n"),
        ("service", "the 1000 answers add up to 500500\n"),
        ("gather", "root got 15117809 bytes from 7 workers\n"),
    ] {
        let (code, stdout, stderr) = outcome(&mut command(&example(name)));
        assert_eq!((code, &*stderr), (Some(0), ""), "{name}");
        assert!(stdout.ends_with(answer), "{stdout}");
    }
}

#[test]
fn an_error_that_main_returns_reads_as_a_sentence() {
    let (code, _, stderr) = outcome(command(&example("halo")).env("SHMFIFO_WAIT", "nap"));
    assert_eq!(code, Some(1));
    assert!(stderr.starts_with("Error: SHMFIFO_WAIT cannot be `nap`: it takes "), "{stderr}");
}

#[test]
fn the_watchdog_ends_a_job_whose_ranks_poll_for_each_other() {
    let mut stuck = command(&example("stuck"));
    stuck.env("SHMFIFO_HANG_TIMEOUT", "500ms").env("SHMFIFO_ON_HANG", "abort");
    let (code, _, stderr) = outcome(&mut stuck);
    assert_eq!((code, stderr.matches("shmfifo: no progress").count()), (Some(1), 1), "{stderr}");
    assert!(
        stderr.contains("There is a cycle: rank 0 waits for rank 1, rank 1 for rank 2"),
        "{stderr}"
    );
}

#[test]
fn the_two_process_example_gets_its_answer() {
    assert_eq!(check(&mut command(&example("two_processes")), 0, &[]), "rank 1 answered HELLO\n");
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = check(&mut shmfifo("completions bash"), 0, &[]);
    for (typed, expected) in
        [("insp", "inspect"), ("diff --b", "--between"), ("bench --layer f", "fragment")]
    {
        let complete = format!(
            r#"{script}
            COMP_WORDS=(shmfifo {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _shmfifo shmfifo "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(check(command("bash").args(["-c", &complete]), 0, &[]).trim(), expected);
    }
}

#[test]
fn other_shells_get_their_own_completions_and_an_unknown_one_gets_the_choices() {
    for (shell, mark) in [("zsh", "#compdef shmfifo"), ("fish", "complete -c shmfifo")] {
        assert!(check(&mut shmfifo(&format!("completions {shell}")), 0, &[]).contains(mark));
    }
    check(&mut shmfifo("completions csh"), 2, &["csh", "bash", "zsh"]);
}

#[test]
fn manual_writes_a_page_for_each_command_or_names_the_directory() {
    let scratch = tempfile::tempdir().unwrap();
    let pages = scratch.path().join("man/man1");
    check(shmfifo("manual").arg(&pages), 0, &[]);
    let read = |name: &str| std::fs::read_to_string(pages.join(name)).unwrap();
    assert!(read("shmfifo.1").contains(r"shmfifo\-doctor(1)"));
    assert!(read("shmfifo-inspect.1").contains(r"\-\-json"));
    check(shmfifo("manual").arg(pages.join("shmfifo.1")), 1, &["cannot write", "shmfifo.1"]);
}
