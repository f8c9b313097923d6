//! Two processes exchange fragments through a named segment.
//!
//! `cargo run --example two_processes` starts a copy of itself, which finds the segment by name
//! as an unrelated process would.

use std::process::Command;

use shmfifo::fragment::Endpoint;
use shmfifo::{Config, Segment};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    let config = Config::from_env()?;
    match std::env::args().nth(1) {
        None => ask(&config),
        Some(name) => answer(&name, &config),
    }
}

fn ask(config: &Config) -> Result {
    let name = format!("shmfifo-example-{}", std::process::id());
    let mut endpoint = Endpoint::attach(&Segment::create(&name, 2, config)?, 0, config)?;
    let mut child = Command::new(std::env::current_exe()?).arg(&name).spawn()?;

    endpoint.try_send(1, 0, b"hello")?;
    endpoint.wait(None, |_, got| {
        println!("rank {} answered {}", got.source, String::from_utf8_lossy(got.bytes));
    })?;
    endpoint.close(None, |_, _| {})?;
    if child.wait()?.success() { Ok(()) } else { Err("the other process failed".into()) }
}

fn answer(name: &str, config: &Config) -> Result {
    let mut endpoint = Endpoint::attach(&Segment::open(name, config)?, 1, config)?;
    // A handler reads the bytes in place, and may reply.
    let mut replied = Ok(());
    endpoint.wait(None, |outbox, got| {
        replied = outbox.send(got.source, got.tag, got.bytes.to_ascii_uppercase()).map(drop);
    })?;
    replied?;
    Ok(endpoint.close(None, |_, _| {})?)
}
