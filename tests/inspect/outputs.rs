//! What `inspect` and `diff` print of saved snapshots.

use serde_json::{Value, json};

use crate::support::*;

fn show(words: &str, snapshot: &Value) -> String {
    output(shmfifo(words).arg(save(snapshot).path()))
}

/// The tooltips of a picture's edges, of all or only of those in cycles.
fn edges(svg: &str, in_cycles: bool) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let paths = document.descendants().filter(|node| node.has_tag_name("path"));
    let wanted = paths.filter(|path| !in_cycles || path.attribute("class") == Some("cycle"));
    let tips = wanted.filter_map(|path| path.first_child()?.text().map(String::from));
    tips.filter(|tip| tip.contains('→')).collect()
}

#[test]
fn the_report_has_the_queues_and_ends_with_the_diagnosis() {
    let report = show("inspect", &version_1());
    assert_has(
        &report,
        &["4 ranks", "0 unexpected 2 0 1 100 97.7 KiB", "3 pending 0 0 2 1 1.0 MiB"],
    );
    let (_, diagnosis) = report.split_once("\nDiagnosis\n").unwrap();
    assert_has(diagnosis, &[version_1()["findings"][0]["text"].as_str().unwrap()]);
    assert!(!report.contains("healthy") && !report.contains("n/a"), "{report}");
}

#[test]
fn what_is_unavailable_is_never_shown_as_zero() {
    let mut snapshot = version_1();
    for key in ["messages", "process", "pid"] {
        snapshot["ranks"][1][key] = Value::Null;
    }
    let rows = ["1 n/a n/a waiting n/a n/a n/a n/a 2", "1 n/a n/a n/a n/a n/a n/a 2"];
    assert_has(&show("inspect", &snapshot), &rows);
    assert_has(&show("diff --between 0 1", &snapshot), &["unexpected messages 101 n/a n/a"]);
}

#[test]
fn a_large_job_is_cut_to_its_heaviest_unless_all_is_wanted() {
    let mut snapshot = crowd(256);
    snapshot["pairs"][8 * 200]["send_buffers"]["now"] = json!(1 << 30);
    snapshot["ranks"][200]["send_buffers"] = json!(1 << 30);
    snapshot["ranks"][200]["process"]["name"] = json!("heavy");
    let report = show("inspect", &snapshot);
    assert!(report.lines().count() < 80, "{report}");
    assert_has(&report, &["heavy", "244 more ranks", "stalled 200 -> 201", "2036 more pairs"]);
    assert_eq!(show("inspect --all", &snapshot).matches(" -> ").count(), 2048);

    let drawn = edges(&show("inspect --svg", &snapshot), false);
    assert!(
        drawn.len() <= 48 && drawn.iter().any(|edge| edge.starts_with("200 → 201")),
        "{drawn:?}"
    );
    assert!(edges(&show("inspect --svg --all", &snapshot), false).len() >= 2048);
}

#[test]
fn the_graph_has_each_kind_of_edge_and_marks_only_the_cycle() {
    let mut snapshot = version_1();
    let stray = snapshot["pairs"].as_array_mut().unwrap().iter_mut();
    let mut stray = stray.filter(|pair| pair["sender"] == 2 && pair["receiver"] == 0);
    stray.next().unwrap()["messages"]["posted_receives"] = json!(5);
    let svg = show("inspect --svg", &snapshot);
    let mut cycle = edges(&svg, true);
    cycle.sort();
    let wait = |from| {
        let to = (from + 1) % 4;
        format!("{from} → {to}: sends 1048576 bytes with tag 2 to rank {to}, too many to buffer")
    };
    assert_eq!(cycle, [0, 1, 2, 3].map(wait));
    let others = ["2 → 0: 100 unexpected", "3 → 0: 1 pending, 1.0 MiB, tag 2", "0 → 2: awaits 5"];
    assert_has(&edges(&svg, false).join("\n"), &others);

    let dot = show("inspect --dot", &snapshot);
    let marked = dot.lines().filter(|line| line.contains("class=cycle"));
    let mut marked: Vec<_> = marked.map(|line| &line.trim()[..6]).collect();
    marked.sort_unstable();
    assert_eq!(marked, ["0 -> 1", "1 -> 2", "2 -> 3", "3 -> 0"]);
}

#[test]
fn a_cycle_stays_closed_however_much_of_the_graph_is_cut() {
    // Ranks 0 to 99 wait for rank 100, which waits in a ring with all the rest.
    let (mut snapshot, wait) = (crowd(256), version_1()["ranks"][0]["wait"].take());
    for rank in 0..256 {
        let mut wait = wait.clone();
        wait["awaited"] = json!([if (100..255).contains(&rank) { rank + 1 } else { 100 }]);
        snapshot["ranks"][rank]["wait"] = wait;
    }
    snapshot["findings"] = version_1()["findings"].take();
    snapshot["findings"][0]["ranks"] = (0..256).collect();
    let cycle = edges(&show("inspect --svg", &snapshot), true);
    let has = |from| cycle.iter().any(|edge| edge.starts_with(&format!("{from} →")));
    assert!((100..256).all(has) && !has(99), "{cycle:?}");
}

#[test]
fn strings_stay_text_in_every_output() {
    let nasty = "\x1b[2J\u{9b}\u{202e}\r\0\u{ffff}\"];<b>&lt;\\";
    let mut snapshot = version_1();
    for place in ["/ranks/0/process/name", "/segment/path", "/findings/0/text"] {
        *snapshot.pointer_mut(place).unwrap() = json!(nasty);
    }
    let (file, spelled) = (save(&snapshot), r#"\u{1b}[2J\u{9b}\u{202e}\r\0\u{ffff}"];<b>&lt;\"#);
    let diff = format!("diff {}", file.path().display());
    let commands = [
        "inspect",
        "diff --between 0 1",
        &diff,
        "inspect --dot",
        "inspect --svg",
        "inspect --json",
    ];
    let outputs = commands.map(|words| show(words, &snapshot));
    for output in &outputs {
        assert!(output.chars().all(|c| matches!(c, '\n' | ' '..='~' | '→')), "{output:?}");
    }
    let [report, ranks, diff, dot, svg, json] = outputs;
    assert_eq!([report, ranks, diff].map(|text| text.matches(spelled).count()), [3, 2, 1]);
    assert_eq!(dot.matches(r#"\\0\\u{ffff}\"];<b>&amp;lt;\\"#).count(), 3, "{dot}");
    let picture = roxmltree::Document::parse(&svg).unwrap();
    assert!(picture.descendants().any(|node| node.text() == Some(spelled)), "{svg}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), snapshot);

    snapshot["ranks"][0]["process"]["name"] = json!("गुरु's e\u{301}");
    assert_has(&show("inspect", &snapshot), &["गुरु's e\u{301}"]);

    snapshot["ranks"][0]["state"] = json!("\x1b[2J");
    assert!(!refusal(shmfifo("inspect").arg(save(&snapshot).path())).contains('\x1b'));
}

#[test]
fn a_reader_that_has_left_is_no_failure() {
    let file = save(&version_1());
    let path = file.path().display();
    for words in [&format!("inspect {path}"), &format!("diff {path} {path}"), "plan -n 2", "doctor"]
    {
        let (_, writer) = std::io::pipe().unwrap();
        output(shmfifo(words).stdout(writer));
    }
}

#[test]
fn diff_lists_what_changed_and_nothing_else() {
    let (a, mut b) = (save(&version_1()), version_1());
    let diff = |b: &Value| output(shmfifo("diff").arg(a.path()).arg(save(b).path()));
    assert_has(&diff(&b), &["the same job", "No rank changed", "No pair changed", "still: "]);

    b["taken_ms"] = json!(b["taken_ms"].as_u64().unwrap() + 2500);
    b["ranks"][0]["messages"]["unexpected_messages"] = json!(1);
    b["ranks"][3]["state"] = json!("dead");
    b["pairs"][0]["unread_entries"] = json!(7);
    b["findings"] =
        json!([{"fault": "dead_rank", "ranks": [3], "affected": [], "text": "It died."}]);
    let changes = [
        "2.5 s after A",
        "change 3 state waiting dead 0 unexpected messages 101 1 -100 Pair",
        "change 0 -> 1 unread entries 0 7 +7 Diagnosis new: It died. gone: ",
    ];
    assert_has(&diff(&b), &changes);
    assert_has(&show("diff --between 1 0", &version_1()), &["unexpected messages 1 101 +100"]);
}

#[test]
fn bad_arguments_are_refused_with_the_cause() {
    let files = [save(&version_1()), save(&crowd(9))];
    let [four, nine] = files.each_ref().map(|file| file.path().display());
    let cases = [
        ("inspect /no/such/file", "cannot read /no/such/file"),
        ("inspect /", "directory"),
        ("inspect /dev/zero", "neither a segment nor a snapshot"),
        ("inspect --json --svg", "cannot be used with"),
        (&format!("diff {four}"), "required"),
        (&format!("diff {four} {nine}"), "4 ranks and the second 9"),
        (&format!("diff {four} --between 0 4"), "ranks 0 to 3"),
        ("top", "needs a terminal"),
        ("top --interval 49ms", "from 50ms to 1h"),
        ("top --interval soon", "from 50ms to 1h"),
        ("stress laggard 1 --lag soon", "such as 30s"),
        ("plan -n 0", "1 to 1024"),
        ("plan -n 64 --fit 1M", "at least"),
    ];
    for (words, cause) in cases {
        assert_has(&refusal(&mut shmfifo(words)), &[cause]);
    }
}
