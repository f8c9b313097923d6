//! `shmfifo top` in a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, setsid};
use shmfifo::{Config, Segment, fragment};

use crate::common::{Job, rank};
use crate::support::*;

struct Terminal {
    top: Child,
    master: File,
    slave: OwnedFd,
    parser: vt100::Parser,
}

impl Terminal {
    fn start(pid: u32) -> Self {
        let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        let mut command = shmfifo(&format!("top {pid} --interval 100ms"));
        let end = || pty.slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        // SAFETY: between fork and exec it makes only one system call, to leave the real terminal.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let [rows, columns] = [size.ws_row, size.ws_col].map(|n| n.try_into().unwrap());
        let (top, parser) = (command.spawn().unwrap(), vt100::Parser::new(rows, columns, 0));
        Self { top, master: pty.master.into(), slave: pty.slave, parser }
    }

    #[track_caller]
    fn until(&mut self, wanted: impl Fn(&vt100::Screen) -> bool) {
        let (start, mut bytes) = (Instant::now(), [0; 4096]);
        while !wanted(self.parser.screen()) {
            assert!(
                start.elapsed() < Duration::from_secs(30),
                "{}",
                self.parser.screen().contents()
            );
            if poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], 100u8) == Ok(1) {
                let len = self.master.read(&mut bytes).unwrap();
                self.parser.process(&bytes[..len]);
            }
        }
    }

    #[track_caller]
    fn until_shown(&mut self, phrases: &[&str]) {
        self.until(|screen| phrases.iter().all(|phrase| screen.contents().contains(phrase)));
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.slave).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    #[track_caller]
    fn ends_restored(mut self, code: i32) {
        self.until(|screen| !screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!((self.top.wait().unwrap().code(), self.is_raw()), (Some(code), false));
    }
}

/// Rank 2 streams to rank 1, until the observer says to stop.
fn stream(segment: &Segment, rank: usize) {
    let mut endpoint = fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
    while !rank::directory().join("stop").is_symlink() {
        let _ = (rank == 2).then(|| endpoint.try_send(1, 0, &[0; 100]));
        let _ = endpoint.poll(|_, _| {});
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn top_shows_who_sends_to_whom_and_restores_the_terminal_however_it_ends() {
    observe(with_observer(3, &Config::new()), stream, |job| {
        snapshot_when(job, |snapshot| snapshot.ranks.iter().all(|rank| rank.pid.is_some()));
        let start = || {
            let mut terminal = Terminal::start(rank::pid(0));
            terminal.until_shown(&["3 ranks", "1 · · ·", "2 · ██·", "2 -> 1", "healthy"]);
            assert!(terminal.is_raw() && terminal.parser.screen().alternate_screen());
            terminal
        };
        for key in [b"q", b"\x03"] {
            let mut terminal = start();
            terminal.master.write_all(b"m").unwrap();
            terminal.until_shown(&["Entries a second"]);
            terminal.master.write_all(key).unwrap();
            terminal.ends_restored(0);
        }
        let terminal = start();
        kill(Pid::from_raw(terminal.top.id().cast_signed()), Signal::SIGTERM).unwrap();
        terminal.ends_restored(143);

        let mut terminal = start();
        rank::post("stop", 0);
        terminal.until_shown(&["The job has ended."]);
        terminal.ends_restored(0);
    });
}

#[test]
fn top_fits_256_ranks_in_a_small_terminal() {
    let config = Config::new().free_list_limit(2).pool_size(64 << 10);
    Job::new(256, &config).only(&[0]).run(|segment, _| {
        let mut endpoint = fragment::Endpoint::attach(segment, 255, &config).unwrap();
        endpoint.try_send(0, 0, b"unread").unwrap();
        let mut terminal = Terminal::start(std::process::id());
        // Each of these is the last thing on a line that is too long for 80 columns as it is.
        terminal.until_shown(&["1 to 4 of 256", "pool", "stalled"]);
        let screen = terminal.parser.screen().contents();
        let titles = screen.lines().find(|line| line.starts_with("rank")).unwrap();
        assert!(
            ["stalled", "pid"].contains(&titles.split_whitespace().last().unwrap()),
            "{screen}"
        );
        terminal.master.write_all(b"mm\x1b[6~").unwrap();
        terminal.until_shown(&["5 to 8 of 256", "Bytes queued", " ██· · ", "a cell", "255 -> 0"]);
        terminal.master.write_all(b"q").unwrap();
        terminal.ends_restored(0);
    });
}
