//! Files that each release wrote still give what it put in them. `files/record.rs` says what that is.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::Value;
use shmfifo::inspect::{Job, Snapshot, State};
use shmfifo::{Config, Error, Segment, fragment, message};
use tempfile::TempDir;

/// Each format version, and the directory of its files.
const VERSIONS: [(u32, &str); 2] = [(1, "files"), (2, "files/version-2")];

/// Keys whose values depend on when and where a file is read, or are wording.
const UNSTABLE: [&str; 6] = ["taken_ms", "id", "path", "age_ms", "groups_age_ms", "text"];

fn kept(files: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(files).join(name)
}

/// A copy of a kept segment, so that no mistake can write to the original.
fn copy_of(files: &str, name: &str) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = dir.path().join(name);
    fs::copy(kept(files, name), &path).unwrap();
    (dir, path)
}

/// Asserts that `found` has all that `recorded` has. It may have more keys.
fn assert_covers(found: &Value, recorded: &Value, place: &str) {
    match (found, recorded) {
        (Value::Object(found), Value::Object(recorded)) => {
            for (key, recorded) in recorded {
                let found = found.get(key).unwrap_or_else(|| panic!("{place} lacks {key}"));
                if !UNSTABLE.contains(&key.as_str()) {
                    assert_covers(found, recorded, &format!("{place}/{key}"));
                }
            }
        }
        (Value::Array(found), Value::Array(recorded)) if found.len() == recorded.len() => {
            for (n, (found, recorded)) in found.iter().zip(recorded).enumerate() {
                assert_covers(found, recorded, &format!("{place}/{n}"));
            }
        }
        _ => assert_eq!(found, recorded, "at {place}"),
    }
}

#[test]
fn a_kept_segment_and_its_saved_snapshot_both_show_what_the_job_left() {
    for (version, files) in VERSIONS {
        let (_dir, path) = copy_of(files, "messages.segment");
        let inspected = Job::open(path).unwrap().snapshot().unwrap();
        let saved = fs::read_to_string(kept(files, "messages.json")).unwrap();
        let loaded = Snapshot::from_json(saved.as_bytes()).unwrap();
        assert_eq!(loaded.version, version);
        for snapshot in [inspected, loaded] {
            let [sender, receiver] = &snapshot.ranks[..] else { panic!("{snapshot:?}") };
            assert_eq!((sender.state, receiver.state), (State::Closed, State::Dead));
            let queues = receiver.messages.as_ref().unwrap();
            assert_eq!((queues.unexpected_messages, queues.posted_receives), (3, 2));
            assert_eq!(
                (snapshot.pairs[0].unread_entries, snapshot.pairs[0].fragments_held),
                (2, 1)
            );
            let found = serde_json::from_str(&snapshot.to_json()).unwrap();
            assert_covers(&found, &serde_json::from_str(&saved).unwrap(), "");
        }
    }
}

#[test]
fn a_kept_segment_opens_by_name_and_by_descriptor() {
    for (_, files) in VERSIONS {
        let (_dir, path) = copy_of(files, "messages.segment");
        let file = File::options().read(true).write(true).open(&path).unwrap();
        for segment in [Segment::open(&path, &Config::new()), Segment::from_fd(file.into())] {
            let segment = segment.unwrap();
            assert_eq!((segment.ranks(), segment.free_list_limit()), (2, 8));
            assert_eq!(segment.absent_ranks(), [0; 0]);
        }
    }
}

#[test]
fn a_kept_segment_shows_the_fragments_that_were_never_received() {
    for (_, files) in VERSIONS {
        let snapshot = Job::open(kept(files, "fragments.segment")).unwrap().snapshot().unwrap();
        let ([sender, receiver], [pair]) = (&snapshot.ranks[..], &snapshot.pairs[..]) else {
            panic!("{snapshot:?}")
        };
        assert_eq!((sender.state, receiver.state), (State::Closed, State::Absent));
        assert_eq!((pair.entries, pair.unread_entries, pair.fragments_held), (3, 3, 1));
    }
}

#[test]
fn neither_layer_attaches_to_a_segment_that_an_earlier_release_created() {
    for (version, files) in VERSIONS {
        let ((_dir, path), config) = (copy_of(files, "fragments.segment"), Config::new());
        let segment = Segment::open(&path, &config).unwrap();
        for error in [
            fragment::Endpoint::attach(&segment, 1, &config).unwrap_err(),
            message::Endpoint::attach(&segment, 1, &config).unwrap_err(),
        ] {
            let Error::BadSegment { why, .. } = error else { panic!("{error}") };
            assert!(why.contains(&format!("format version {version}")), "{why}");
            assert!(why.contains("use one release"), "{why}");
        }
        assert!(fs::read(path).unwrap() == fs::read(kept(files, "fragments.segment")).unwrap());
    }
}
