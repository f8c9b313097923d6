//! Programs written for the release work with the current library. Each has its own watchdog.

use std::path::Path;
use std::process::{Command, Output};

use shmfifo::{Config, Segment};
use tempfile::TempDir;

/// A command with no settings but an empty directory, which lasts as long as the result.
fn isolated(program: impl AsRef<Path>) -> (Command, TempDir) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("SHMFIFO_DIR", dir.path());
    (command, dir)
}

fn assert_succeeded(output: std::io::Result<Output>) {
    let Output { status, stderr, .. } = output.unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
}

#[test]
fn a_rust_program_for_the_release_builds_and_runs() {
    let (mut command, _dir) = isolated(env!("CARGO_BIN_EXE_compat-rust"));
    assert_succeeded(command.output());
}

#[test]
fn a_rust_program_for_the_release_launches_its_own_ranks() {
    let (mut command, _dir) = isolated(env!("CARGO_BIN_EXE_compat-rust"));
    assert_succeeded(command.arg("launch").output());
}

#[test]
fn a_c_program_for_the_release_builds_with_the_current_header_and_runs() {
    let compat = Path::new(env!("CARGO_MANIFEST_DIR"));
    let library = std::env::current_exe().unwrap().with_file_name("libshmfifo_capi.so");
    let build = tempfile::tempdir().unwrap();
    let binary = build.path().join("api");
    let mut compile = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compile.args(["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-I"]);
    compile.args([compat.join("../capi/include"), compat.join("c/api.c"), library]);
    assert_succeeded(compile.arg("-o").arg(&binary).output());

    let (mut command, dir) = isolated(binary);
    let segment = Segment::create_unnamed(1, &Config::new().dir(dir.path())).unwrap();
    assert_succeeded(segment.launch(0, &mut command, Command::output).unwrap());
}
