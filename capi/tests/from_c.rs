//! Compiles the C programs beside this file against the shared library, and runs them.

use std::path::Path;
use std::process::Command;

fn passes(program: &str) {
    let capi = Path::new(env!("CARGO_MANIFEST_DIR"));
    let library = std::env::current_exe().unwrap().with_file_name("libshmfifo_capi.so");
    let scratch = tempfile::tempdir().unwrap();
    let binary = scratch.path().join(program);
    let mut compile = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compile
        .args(["-std=gnu11", "-pthread", "-Wall", "-Wextra", "-Werror", "-I"])
        .arg(capi.join("include"));
    compile.arg(capi.join(format!("tests/{program}.c"))).arg(library).arg("-o").arg(&binary);
    assert!(compile.status().unwrap().success());

    let output = Command::new(binary).env("SHMFIFO_DIR", scratch.path()).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", output.status);
}

#[test]
fn bad_arguments_give_errors() {
    passes("arguments");
}

#[test]
fn fragments_arrive_in_order_and_callbacks_cannot_block() {
    passes("fragments");
}

#[test]
fn the_descriptor_wakes_an_event_loop_on_both_layers() {
    passes("watch");
}

#[test]
fn messages_and_requests_end_as_documented() {
    passes("messages");
}

#[test]
fn sources_and_sinks_carry_messages_and_bad_ones_are_refused() {
    passes("parts");
}

#[test]
fn a_snapshot_shows_what_is_in_a_lane() {
    passes("snapshot");
}

#[test]
fn the_watchdog_reads_the_recorder_and_calls_back_to_end_the_job() {
    passes("watchdog");
}

#[test]
fn reports_use_the_embedders_words() {
    passes("labels");
}

#[test]
fn the_progress_callback_may_call_an_endpoint_that_is_closing() {
    passes("closing");
}

#[test]
fn submitted_operations_come_back_once_in_batches() {
    passes("submission");
}

#[test]
fn retired_and_revoked_groups_discard_their_messages() {
    passes("groups");
}

#[test]
fn the_idle_check_is_quiet_only_while_a_poll_would_find_nothing() {
    passes("idle_check");
}

#[test]
fn collectives_take_callbacks_lists_and_parts_and_refuse_bad_ones() {
    passes("collectives");
}
