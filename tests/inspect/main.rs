//! Looking into jobs: the diagnosis, saved snapshots, and the commands that show them.

#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod diagnosis;
mod doctor;
mod live;
mod locks;
mod outputs;
mod plan;
mod saved;
mod support;
mod top;
