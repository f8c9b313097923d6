//! `shmfifo top`: a job, live.

mod heat;
mod rates;
mod screen;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use shmfifo::inspect::{Job, Snapshot, State};

use self::screen::Screen;
use crate::inspect::report;
use crate::source::Source;
use crate::text;

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A rank's or launcher's process ID, or a segment [default: your one job]
    #[arg(value_name = "PID|FILE")]
    source: Option<PathBuf>,
    /// Time between snapshots, such as 2s or 500ms
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    let interval = text::parse_time(text).ok().filter(|time| allowed.contains(time));
    interval.ok_or("it takes a time from 50ms to 1h, such as 2s or 500ms")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal: use `shmfifo inspect` for a file or a pipe"
    );
    let Source::Job(job) = Source::one(args.source.as_deref())? else {
        bail!("a saved snapshot does not change: use `shmfifo inspect`, or name a process");
    };
    // These would otherwise end the process with the terminal still raw.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?;
    let end = ratatui::try_init()
        .context("cannot take over the terminal: use `shmfifo inspect`")
        .and_then(|mut terminal| watch(&mut terminal, &job, args.interval, &signals));
    ratatui::restore();
    let (status, last_words) = end?;
    text::print(&last_words).map(|_| status)
}

/// Returns the exit status, and what to print once the terminal is as it was.
fn watch(
    terminal: &mut DefaultTerminal,
    job: &Job,
    interval: Duration,
    signals: &SignalFd,
) -> Result<(ExitCode, String)> {
    let (mut screen, mut taken, mut is_stale) =
        (Screen::new(job.snapshot()?), Instant::now(), true);
    loop {
        let Snapshot { ranks, findings, .. } = &screen.snapshot;
        if ranks.iter().all(|rank| matches!(rank.state, State::Closed | State::Dead)) {
            let diagnosis = report::diagnosis(findings, report::MOST_ROWS);
            return Ok((ExitCode::SUCCESS, format!("The job has ended.\n\n{diagnosis}")));
        }
        if let Some(signal) = signals.read_signal()? {
            return Ok((ExitCode::from(128 + signal.ssi_signo as u8), String::new()));
        }
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        if event::poll(interval.saturating_sub(taken.elapsed()).min(TICK))? {
            match event::read()? {
                Event::Key(key) if is_quit(key) => return Ok((ExitCode::SUCCESS, String::new())),
                Event::Key(key) => screen.press(key.code),
                _ => {}
            }
            is_stale = true;
        }
        if taken.elapsed() >= interval {
            screen.update(job.snapshot()?);
            (taken, is_stale) = (Instant::now(), true);
        }
    }
}

fn is_quit(KeyEvent { code, modifiers, .. }: KeyEvent) -> bool {
    matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
        || (code, modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
}
