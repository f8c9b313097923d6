//! A program, here a test, starts its own ranks.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread::Builder;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::alarm;
use shmfifo::message::Endpoint;
use shmfifo::{Error, Result};

/// Launches under a watchdog, which ends any rank that hangs.
fn launch(ranks: usize, body: impl FnOnce() -> Result<()>) -> Result<()> {
    shmfifo::launch(ranks, || {
        alarm::set(60);
        body()
    })
}

#[test]
fn each_job_of_a_test_gets_its_own_ranks_and_leaves_the_caller_as_it_was() {
    let mask = SigSet::thread_get_mask().unwrap();
    let mut bystander = Command::new("true").spawn().unwrap();
    for ranks in [1, 3, 2] {
        let job = launch(ranks, || {
            assert!(!SigSet::thread_get_mask().unwrap().contains(Signal::SIGTERM));
            let world = Endpoint::join()?;
            assert_eq!(world.ranks(), ranks);
            let (pids, mut before) = (world.typed::<u32>(), 0);
            pids.send(((world.rank() + 1) % ranks, 0), &std::process::id())?;
            pids.recv(((world.rank() + ranks - 1) % ranks, 0), &mut before)?;
            assert_eq!(before == std::process::id(), ranks == 1);
            world.close()
        });
        job.unwrap();
    }
    assert_eq!(SigSet::thread_get_mask().unwrap(), mask);
    assert!(bystander.wait().unwrap().success());
}

/// Rank 1 of three ends in this way, while rank 0 waits for it and rank 2 sleeps.
fn failure(end: impl FnOnce() -> Result<()>) -> Error {
    let job = launch(3, || {
        let world = Endpoint::join()?;
        match world.rank() {
            0 => world.recv((1, 0), &mut []).map(drop),
            1 => end(),
            _ => loop {
                std::thread::park();
            },
        }
    });
    job.unwrap_err()
}

#[test]
fn a_rank_that_gives_an_error_is_blamed_and_the_others_are_ended() {
    let error = failure(|| Err(Error::Cancelled));
    assert_eq!(format!("{error:?}"), "rank 1 exited with status 1");
}

#[test]
fn a_rank_that_panics_fails_the_job() {
    let error = failure(|| std::panic::resume_unwind(Box::new(())));
    assert!(
        matches!(error, Error::RankFailed { rank: 1, status, .. } if status.code() == Some(101))
    );
}

#[test]
fn a_rank_that_is_killed_fails_the_job() {
    let error = failure(|| raise(Signal::SIGKILL).map_err(|_| Error::Cancelled));
    assert!(
        matches!(error, Error::RankFailed { rank: 1, status, .. } if status.signal() == Some(9))
    );
}

#[test]
fn a_rank_that_never_joins_fails_the_job() {
    let error = launch(1, || Ok(())).unwrap_err();
    assert_eq!(error.to_string(), "rank 0 exited with status 0 before it attached");
}

#[test]
fn a_rank_cannot_launch() {
    let job = launch(1, || {
        let world = Endpoint::join()?;
        assert!(launch(1, || Ok(())).unwrap_err().to_string().contains("a rank cannot launch"));
        world.close()
    });
    job.unwrap();
}

#[test]
fn a_thread_that_no_copy_could_find_and_a_job_of_no_ranks_are_refused() {
    let named = ["tokio-runtime-worker", "worker", "a_rank_cannot_launch"];
    for thread in
        named.map(|name| Builder::new().name(name.into())).into_iter().chain([Builder::new()])
    {
        let refusal = thread.spawn(|| launch(1, || Ok(()))).unwrap().join().unwrap().unwrap_err();
        assert!(refusal.to_string().contains("the main one or a test's"), "{refusal}");
    }
    assert!(matches!(launch(0, || Ok(())), Err(Error::Argument { .. })));
}

#[test]
fn joining_with_no_launcher_names_both() {
    let error = Endpoint::join().unwrap_err();
    assert!(matches!(error, Error::Setting { name: "SHMFIFO_RANK", .. }));
    assert!(["`shmfifo::launch`", "`shmfifo run`"].iter().all(|w| error.to_string().contains(w)));
}
