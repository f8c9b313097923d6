//! Killed jobs leave nothing for long, and nothing else is ever removed.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

use shmfifo::{Config, Error, Segment};

use crate::common::rank;
use crate::layers::{Fragments, Layer};
use crate::process::{Child, alone, spawn, spawn_ranks};
use crate::{assert_fails, on_both_layers};

/// Leaves the file of a job that was killed before its ranks attached.
pub fn leave_behind(name: &str, config: &Config) -> PathBuf {
    spawn(|| {
        let _segment = Segment::create(name, 2, config).unwrap();
        rank::die()
    })
    .join_killed();
    let path = rank::directory().join(name);
    assert!(path.exists());
    path
}

fn killing_a_whole_job_that_has_attached_leaves_no_file<L: Layer>() {
    alone(|config| {
        let start = |rank| {
            spawn(|| {
                let segment = Segment::open_or_create("job", 3, &config).unwrap();
                let _layer = L::join(&segment, rank, &config);
                rank::post(&format!("attached {rank}"), 0);
                (0..3).for_each(|rank| _ = rank::fetch(&format!("attached {rank}")));
                rank::die()
            })
        };
        [0, 1, 2].map(start).into_iter().for_each(Child::join_killed);
        assert!(!rank::directory().join("job").exists());
    });
}

on_both_layers!(killing_a_whole_job_that_has_attached_leaves_no_file);

#[test]
fn the_next_job_reaps_a_leftover_of_any_name() {
    alone(|config| {
        let path = leave_behind("old", &config);
        let _named = Segment::create("new", 2, &config).unwrap();
        assert!(!path.exists());
        leave_behind("old", &config);
        let _unnamed = Segment::create_unnamed(2, &config).unwrap();
        assert!(!path.exists());
    });
}

#[test]
fn open_never_joins_a_leftover() {
    alone(|config| {
        leave_behind("job", &config);
        let opened = Segment::open("job", &config.attach_timeout(Duration::from_millis(30)));
        assert_fails!(opened, Error::Timeout { .. }, "an earlier job");
    });
}

#[test]
fn ranks_that_race_to_replace_a_leftover_meet_in_one_file() {
    alone(|config| {
        let config = config.free_list_limit(4);
        for _ in 0..crate::size(40, 1000) {
            let path = leave_behind("job", &config);
            spawn_ranks(6, |rank| {
                Segment::remove_leftovers(&config, true).unwrap();
                let segment = Segment::open_or_create("job", 6, &config).unwrap();
                Fragments::all_to_all(&segment, rank, &config, 8);
            });
            assert!(!path.exists());
        }
    });
}

#[test]
fn a_file_stays_while_any_process_has_it_open_even_a_stopped_one() {
    alone(|config| {
        let creator = spawn(|| {
            let _segment = Segment::create("job", 2, &config).unwrap();
            rank::fetch("pid 1");
            rank::die()
        });
        let opener = spawn(|| {
            let _segment = Segment::open("job", &config).unwrap();
            rank::post("pid 1", std::process::id().into());
            rank::stop();
        });
        creator.join_killed();
        rank::wait_until_stopped(1);
        assert_eq!(Segment::remove_leftovers(&config, true).unwrap(), [] as [PathBuf; 0]);
        assert_fails!(Segment::create("job", 2, &config), Error::Os { .. }, "another name");
        rank::resume(1);
        opener.join();
        let removed = Segment::remove_leftovers(&config, false).unwrap();
        assert_eq!(removed, [rank::directory().join("job")]);
    });
}

#[test]
fn other_programs_files_are_never_removed_or_changed() {
    alone(|config| {
        let dir = rank::directory();
        let contents: [&[u8]; 5] = [b"", b"shm", b"shmfifo is a crate", &[0; 8192], &[7; 8192]];
        for (n, bytes) in contents.into_iter().enumerate() {
            let path = dir.join(format!("shmfifo-{n}"));
            fs::write(&path, bytes).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        }
        nix::unistd::mkfifo(&dir.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        fs::create_dir(dir.join("inner")).unwrap();
        let inner = leave_behind("inner/job", &config);
        symlink(&inner, dir.join("link")).unwrap();

        let entries = fs::read_dir(&dir).unwrap().count();
        assert_eq!(Segment::remove_leftovers(&config, true).unwrap(), [] as [PathBuf; 0]);
        assert!(fs::read_dir(&dir).unwrap().count() == entries && inner.exists());
        for (n, bytes) in contents.into_iter().enumerate() {
            assert_fails!(Segment::create(format!("shmfifo-{n}"), 2, &config), Error::Os { .. });
            assert_eq!(fs::read(dir.join(format!("shmfifo-{n}"))).unwrap(), bytes);
        }
    });
}

#[test]
fn a_kept_file_outlasts_its_job_and_the_next_until_it_is_asked_for() {
    alone(|config| {
        let (keep, path) = (config.clone().keep(true), rank::directory().join("kept"));
        spawn_ranks(2, |rank| {
            let segment = Segment::open_or_create("kept", 2, &keep).unwrap();
            Fragments::all_to_all(&segment, rank, &config, 8);
        });
        drop(Segment::create("next", 2, &config).unwrap());
        assert_eq!(Segment::remove_leftovers(&config, false).unwrap(), [] as [PathBuf; 0]);
        assert_eq!(Segment::remove_leftovers(&config, true).unwrap(), [path]);
    });
}

#[test]
fn another_users_file_is_refused_and_never_reaped() {
    alone(|config| {
        let path = leave_behind("job", &config);
        let other = nix::unistd::geteuid().as_raw() + 1;
        if let Err(error) = std::os::unix::fs::chown(&path, Some(other), None) {
            return eprintln!(
                "\n*** NOT TESTED: only root can make another user's file: {error}\n"
            );
        }
        let owner = format!("user {other}");
        assert_fails!(Segment::open("job", &config), Error::BadSegment { .. }, &owner);
        assert!(Segment::remove_leftovers(&config, true).unwrap().is_empty() && path.exists());
    });
}
