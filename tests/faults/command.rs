//! What the `shmfifo` command does about faults.

use std::process::{Command, Output};

use shmfifo::message::{Endpoint, SharedEndpoint};
use shmfifo::{Config, Error, Segment, fragment};

use crate::assert_fails;
use crate::common::rank;
use crate::leftovers::leave_behind;
use crate::process::{alone, finish};

fn shmfifo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shmfifo"));
    command.args(args).env("SHMFIFO_DIR", rank::directory());
    command
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout).into()
}

/// Has `shmfifo run` start this test as three ranks that run `body`, and checks its output.
fn launch(body: impl FnOnce(Segment, usize), check: impl FnOnce(Output)) {
    if let Ok((segment, rank)) = Segment::from_launcher() {
        finish(|| body(segment, rank));
    }
    alone(|_| {
        let mut command = shmfifo(&["run", "-n", "3"]);
        command.arg(std::env::current_exe().unwrap()).args(std::env::args().skip(1));
        check(command.output().unwrap());
    });
}

#[test]
fn launched_ranks_can_join_with_endpoints_that_threads_share() {
    let body = |_, rank| {
        let world = SharedEndpoint::join_shared(&Config::new()).unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| world.ssend(((rank + 1) % 3, 0), &[rank as u8]).unwrap());
            let mut got = [9];
            world.recv(((rank + 2) % 3, 0), &mut got).unwrap();
            assert_eq!(usize::from(got[0]), (rank + 2) % 3);
        });
        world.close().unwrap();
    };
    launch(body, |output| assert!(output.status.success(), "{}", text(&output.stderr)));
}

#[test]
fn a_short_chaos_run_ends_well_and_leaves_no_file() {
    alone(|config| {
        let report = stdout(&mut shmfifo(&["stress", "chaos", "12", "-n", "4"]));
        assert!(report.contains("count=12"), "{report}");
        assert!(Segment::remove_leftovers(&config, true).unwrap().is_empty());
    });
}

/// In this round one sender stays parked, so the credit that resumes another is recalled at once.
#[test]
fn a_resumed_sender_gets_a_message_through_before_its_credit_is_recalled() {
    alone(|_| {
        let report = stdout(&mut shmfifo(&["stress", "chaos", "1", "-n", "4", "--seed", "539"]));
        assert!(report.contains("count=1"), "{report}");
    });
}

#[test]
fn the_launcher_tells_both_layers_of_a_rank_that_ends_without_attaching() {
    let body = |segment, rank| {
        let config = Config::new();
        let result = match rank {
            0 => Endpoint::attach(&segment, rank, &config).map(drop),
            1 => return,
            _ => fragment::Endpoint::attach(&segment, rank, &config).and_then(|mut endpoint| {
                endpoint.try_send(1, 0, b"unread")?;
                endpoint.flush(None, |_, _| {})
            }),
        };
        assert_fails!(result, Error::NeverAttached { rank: 1, .. }, "rank 1");
    };
    launch(body, |output| assert!(output.status.success(), "{}", text(&output.stderr)));
}

#[test]
fn the_launcher_names_a_rank_that_is_killed_before_it_attaches() {
    let body = |_, rank| {
        if rank == 2 {
            rank::die();
        }
        assert_fails!(Endpoint::join(), Error::NeverAttached { rank: 2, .. });
    };
    launch(body, |Output { status, stderr, .. }| {
        assert_eq!(status.code(), Some(128 + 9));
        assert!(text(&stderr).contains("rank 2 was killed by SIGKILL before it attached"));
    });
}

#[test]
fn the_launcher_blames_the_rank_that_left_first_though_it_ends_last() {
    let body = |_, rank| {
        let world = Endpoint::join().unwrap();
        if rank == 1 {
            // This is what a panic does: unwinding closes the endpoint, and the process ends later.
            drop(world);
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::process::exit(101);
        }
        assert_fails!(world.recv((1, 0), &mut []), Error::PeerClosed { rank: 1, .. });
        // One of the others closes, and one does not.
        if rank == 0 {
            drop(world);
        }
        std::process::exit(1);
    };
    launch(body, |Output { status, stderr, .. }| {
        assert!(text(&stderr).contains("rank 1 exited with status 101"), "{}", text(&stderr));
        assert_eq!(status.code(), Some(101));
    });
}

#[test]
fn clean_removes_leftovers_and_on_request_kept_files_but_never_a_live_one() {
    alone(|config| {
        let live = Segment::create("live", 2, &config.clone().keep(true)).unwrap();
        let run = shmfifo(&["run", "-n", "1", "true"]).env("SHMFIFO_KEEP", "on").output().unwrap();
        let kept = text(&run.stderr).split_once("keeping the segment as ").unwrap().1;
        let left = leave_behind("left", &config);
        assert_eq!(stdout(&mut shmfifo(&["clean"])), format!("removed {}\n", left.display()));
        assert_eq!(stdout(&mut shmfifo(&["clean"])), "nothing to remove\n");
        assert_eq!(stdout(&mut shmfifo(&["clean", "--kept"])), format!("removed {kept}"));
        assert!(live.path().unwrap().exists());
    });
}
