//! Creating, finding and checking the file.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::time::Duration;

use common::traffic::{Peer, mixed};
use common::{Job, rank};
use nix::sys::stat::{Mode, umask};
use shmfifo::fragment::Endpoint;
use shmfifo::{Config, Error, Segment, message};
use tempfile::TempDir;

const MOMENT: Duration = Duration::from_millis(20);

/// An empty directory, and settings that use it and soon give up waiting.
fn scratch() -> (TempDir, Config) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let config = Config::new().dir(dir.path()).attach_timeout(MOMENT);
    (dir, config)
}

fn exchange(mut peer: Peer, ranks: &[usize]) {
    for &dest in ranks {
        mixed(30).for_each(|len| peer.queue(dest, len));
    }
    ranks.iter().for_each(|&source| peer.receive(source, 30));
    assert_eq!(peer.received, peer.sent);
    peer.finish();
}

#[test]
fn processes_that_share_only_a_path_attach_in_any_order() {
    // Rank 0 creates. The others are already looking, and each attaches in its turn.
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        Job::new(3, &Config::new()).run_without_segment(|rank| {
            let (path, config) = (rank::directory().join("job"), Config::new());
            let segment = if rank == 0 {
                let _ = (rank::pid(1), rank::pid(2));
                std::thread::sleep(MOMENT);
                Segment::create(&path, 3, &config).unwrap()
            } else {
                Segment::open(&path, &config).unwrap()
            };
            let turn = order[rank];
            if turn > 0 {
                rank::fetch(&format!("turn {turn}"));
            }
            let peer = Peer::attach(&segment, rank, &config);
            rank::post(&format!("turn {}", turn + 1), 0);
            exchange(peer, &[0, 1, 2]);
            assert!(!path.exists(), "the last rank to attach removes the name");
        });
    }
}

#[test]
fn an_inherited_descriptor_carries_the_creators_geometry() {
    Job::new(3, &Config::new().free_list_limit(7).fragment_size(40_000)).run(|segment, rank| {
        let peer = Peer::attach(segment, rank, &Config::new().free_list_limit(99));
        let geometry = (segment.ranks(), segment.free_list_limit(), peer.endpoint.fragment_size());
        assert_eq!(geometry, (3, 7, 40_000));
        exchange(peer, &[0, 1, 2]);
    });
}

#[test]
fn ranks_far_apart_talk_in_a_segment_for_1024() {
    // Several share a doorbell bit. The smallest settings still take 1 GiB.
    let active = [0, 1, 31, 32, 63, 64, 65, 128, 512, 959, 1023];
    let config = Config::new().free_list_limit(1);
    Job::new(1024, &config).only(&active).run(|segment, rank| {
        exchange(Peer::attach(segment, rank, &config), &active);
    });
}

#[test]
fn the_file_has_mode_0600_whatever_the_umask() {
    Job::new(2, &Config::new()).run_without_segment(|rank| {
        umask([Mode::empty(), Mode::all()][rank]);
        let path = rank::directory().join(format!("segment {rank}"));
        let _segment = Segment::create(&path, 1, &Config::new()).unwrap();
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o7777, 0o600);
    });
}

#[test]
fn every_page_is_reserved_at_creation() {
    let (dir, config) = scratch();
    let segment = Segment::create("job", 4, &config).unwrap();
    let file = fs::metadata(dir.path().join("job")).unwrap();
    assert_eq!(file.len(), segment.file_size());
    assert!(file.blocks() * 512 >= file.len() && file.len() <= 4 * (4 << 20), "{file:?}");
}

#[test]
fn a_segment_that_cannot_fit_is_refused_and_leaves_no_file() {
    let (dir, config) = scratch();
    let terabytes = config.free_list_limit(32768).fragment_size(1 << 20).pool_size(1 << 30);
    assert_fails!(Segment::create("job", 1024, &terabytes), Error::NoSpace { .. }, "SHMFIFO_DIR");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_name_is_taken_until_its_creator_drops_the_segment() {
    let (_dir, config) = scratch();
    let first = Segment::create("job", 2, &config).unwrap();
    assert_fails!(Segment::create("job", 3, &config), Error::Os { .. }, "another name");
    assert_eq!(Segment::open("job", &config).unwrap().ranks(), 2);
    drop(first);
    assert_eq!(Segment::create("job", 3, &config).unwrap().ranks(), 3);
}

#[test]
fn waiting_for_a_file_or_a_rank_times_out_and_names_it() {
    let (dir, config) = scratch();
    assert_fails!(Segment::open("absent", &config), Error::Timeout { after: MOMENT, .. }, "absent");
    File::create(dir.path().join("empty")).unwrap();
    assert_fails!(Segment::open("empty", &config), Error::Timeout { .. }, "finished");

    let segment = Segment::create("job", 3, &config).unwrap();
    let _one = Endpoint::attach(&segment, 1, &config).unwrap();
    assert_fails!(segment.wait_for_ranks(MOMENT), Error::Timeout { .. }, "[0, 2]");
}

#[test]
fn a_file_that_is_not_a_sound_segment_is_refused_with_the_reason() {
    let (dir, config) = scratch();
    let _segment = Segment::create("good", 2, &config.clone().free_list_limit(2)).unwrap();
    let good = fs::read(dir.path().join("good")).unwrap();
    let with_field = |offset: usize, value: u32| {
        [&good[..offset], &value.to_le_bytes(), &good[offset + 4..]].concat()
    };
    let cases = [
        (b"#!/bin/sh\n".to_vec(), "magic"),
        (with_field(8, 0), "version 0"),
        (with_field(8, 4), "version 4"),
        (with_field(8, 999), "version 999"),
        (with_field(12, 0), "impossible"),
        (with_field(12, u32::MAX), "impossible"),
        (with_field(16, 0), "impossible"),
        (with_field(20, u32::MAX), "impossible"),
        (with_field(24, u32::MAX), "impossible"),
        (with_field(12, 3), "geometry needs"),
        (good[..good.len() - 1].to_vec(), "geometry needs"),
        (good[..12].to_vec(), "impossible"),
    ];
    let path = dir.path().join("bad");
    for (bytes, reason) in cases {
        fs::write(&path, bytes).unwrap();
        assert_fails!(Segment::open("bad", &config), Error::BadSegment { .. }, reason);
        let file = File::options().read(true).write(true).open(&path).unwrap();
        assert_fails!(Segment::from_fd(file.into()), Error::BadSegment { .. }, reason);
    }

    symlink("good", dir.path().join("link")).unwrap();
    assert_fails!(Segment::open("link", &config), Error::BadSegment { .. }, "symbolic link");
    let (pipe, _) = std::io::pipe().unwrap();
    assert_fails!(Segment::from_fd(pipe.into()), Error::BadSegment { .. }, "regular file");
}

#[test]
fn a_new_file_has_version_3_and_neither_layer_attaches_to_version_1() {
    let (dir, config) = scratch();
    let _created = Segment::create("job", 1, &config).unwrap();
    let file = File::options().read(true).write(true).open(dir.path().join("job")).unwrap();
    let mut version = [0; 4];
    file.read_exact_at(&mut version, 8).unwrap();
    assert_eq!(u32::from_le_bytes(version), 3);

    // Version 1 has shorter notices, and no recorder, cells or arena. All else in a new file is zero.
    file.write_all_at(&1u32.to_le_bytes(), 8).unwrap();
    file.write_all_at(&[0; 4], 48).unwrap();
    file.set_len(file.metadata().unwrap().len() - (8 + 4 + 12 + 256) * 1024).unwrap();
    let old = Segment::open("job", &config).unwrap();
    let refusals = [
        Endpoint::attach(&old, 0, &config).map(drop),
        message::Endpoint::attach(&old, 0, &config).map(drop),
        message::SharedEndpoint::attach_shared(&old, 0, &config).map(drop),
    ];
    for refused in refusals {
        assert_fails!(refused, Error::BadSegment { .. }, "job as", "version 1", "one release");
    }
    assert_eq!(old.absent_ranks(), [0]);
}

#[test]
fn a_rank_can_be_attached_only_once() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let attach = |rank| Endpoint::attach(segment, rank, &config);
        let own = attach(rank).unwrap();
        segment.wait_for_ranks(Duration::MAX).unwrap();
        let owner = format!("process {}", rank::pid(1 - rank));
        assert_fails!(attach(1 - rank), Error::RankTaken { .. }, &owner);
        assert_fails!(attach(rank), Error::RankTaken { .. });
        drop(own);
        assert_fails!(attach(rank), Error::RankTaken { .. });
        assert_fails!(attach(2), Error::NoSuchRank { rank: 2, ranks: 2, .. }, "0 to 1");
    });
}
