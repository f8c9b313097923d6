//! Snapshots as JSON.

use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use serde_json::{Value, json};
use shmfifo::Error;
use shmfifo::inspect::{Fault, Snapshot};

use crate::assert_fails;
use crate::support::*;

fn load(snapshot: &Value) -> shmfifo::Result<Snapshot> {
    Snapshot::from_json(snapshot.to_string().as_bytes())
}

#[test]
fn version_1_loads_and_is_written_back_with_nothing_lost() {
    let snapshot = Snapshot::from_json(VERSION_1.as_bytes()).unwrap();
    assert_eq!((snapshot.ranks.len(), snapshot.findings[0].fault), (4, Fault::WaitCycle));
    assert_eq!(snapshot.ranks[0].messages.as_ref().unwrap().unexpected_messages, 101);
    assert_eq!(serde_json::from_str::<Value>(&snapshot.to_json()).unwrap(), version_1());
}

#[test]
fn a_snapshot_saved_again_by_an_editor_loads() {
    let marked = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let sorted = version_1().to_string();
    assert!(sorted.starts_with(r#"{"findings""#));
    let original = Snapshot::from_json(VERSION_1.as_bytes()).unwrap();
    let report = output(shmfifo("inspect").arg(save(&version_1()).path()));
    for bytes in [little, big, marked.into_bytes(), sorted.into_bytes()] {
        assert_eq!(Snapshot::from_json(&bytes).unwrap(), original);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(output(shmfifo("inspect").arg(file.path())), report);
    }
}

#[test]
fn what_is_no_snapshot_of_this_version_is_refused_with_the_cure() {
    let newer = json!({"version": 4, "ranks": "of another shape"});
    assert_fails!(load(&newer), Error::BadSnapshot { .. }, "version 4", "newer shmfifo");
    let cases = [
        ("", "cut short"),
        (&VERSION_1[..500], "cut short"),
        ("rank 0", "not JSON"),
        ("[]", "another shape"),
        (r#"{"name": "x"}"#, "version"),
        (r#"{"version": 1}"#, "taken_ms"),
    ];
    for (text, cause) in cases {
        let loaded = Snapshot::from_json(text.as_bytes());
        assert_fails!(loaded, Error::BadSnapshot { .. }, cause, "inspect --json");
    }
}

#[test]
fn a_rank_out_of_range_is_refused_wherever_it_is() {
    let places = [
        "/ranks/1/rank",
        "/ranks/0/messages/groups/0/peer",
        "/ranks/0/wait/awaited/0",
        "/ranks/0/wait/operation/rank",
        "/ranks/0/wait/operation/peer",
        "/pairs/0/sender",
        "/pairs/0/receiver",
        "/findings/0/ranks/0",
    ];
    let changes = places.map(|place| (place, json!(4)));
    for (place, value) in changes.into_iter().chain([("/findings/0/affected", json!([4]))]) {
        let mut snapshot = version_1();
        *snapshot.pointer_mut(place).unwrap() = value;
        assert_fails!(load(&snapshot), Error::BadSnapshot { .. }, "rank 4");
    }
    assert_fails!(load(&crowd(0)), Error::BadSnapshot { .. }, "0 ranks");
}

#[test]
fn a_snapshot_beyond_the_limit_or_the_memory_is_refused() {
    let file = save(&version_1());
    file.as_file().set_len(Snapshot::MOST_JSON as u64 + 1).unwrap();
    assert_has(
        &refusal(shmfifo("inspect").arg(file.path())),
        &["no snapshot has more than 1.0 GiB"],
    );

    // In memory, this list takes four times its room in the file.
    let long =
        VERSION_1.replacen("\"awaited\": [", &format!("\"awaited\": [{}", "0,".repeat(8 << 20)), 1);
    std::fs::write(&file, long).unwrap();
    for mebibytes in [30, 60, 90, 120] {
        let mut command = shmfifo("inspect --json");
        let limit = mebibytes << 20;
        // SAFETY: between fork and exec it makes only one system call.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_AS, limit, limit)?)) };
        assert_has(&refusal(command.arg(file.path())), &["memory"]);
    }
}
