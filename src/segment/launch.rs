//! How a launcher hands a segment and a rank to a program.

use std::os::fd::AsRawFd;
use std::process::Command;

use nix::unistd::dup;

use super::file;
use super::handle::Segment;
use crate::config::{CALL_VARIABLE, DESCRIPTOR_VARIABLE, RANK_VARIABLE};
use crate::error::{Error, Result};

impl Segment {
    /// Calls `start` with `command` set up to be `rank` of this segment, which the program then
    /// [joins](crate::message::Endpoint::join). `start` should spawn or execute it.
    pub fn launch<R>(
        &self,
        rank: usize,
        command: &mut Command,
        start: impl FnOnce(&mut Command) -> R,
    ) -> Result<R> {
        // A duplicate stays open across `exec`.
        let inherited = dup(self).map_err(|errno| Error::os("duplicate the segment", errno))?;
        command.env(DESCRIPTOR_VARIABLE, inherited.as_raw_fd().to_string());
        // This process may itself be a rank, of another job.
        command.env_remove(CALL_VARIABLE);
        Ok(start(command.env(RANK_VARIABLE, rank.to_string())))
    }

    /// The segment and the rank that a [launcher](Self::launch) gave this process.
    pub fn from_launcher() -> Result<(Self, usize)> {
        let number = |name| {
            let text = std::env::var(name).unwrap_or_default();
            let allowed = "the number that a launcher gives it, so join inside `shmfifo::launch`, \
                           or start the program with `shmfifo run`";
            text.trim().parse::<usize>().map_err(|_| Error::setting(name, text, allowed))
        };
        let (rank, descriptor) = (number(RANK_VARIABLE)?, number(DESCRIPTOR_VARIABLE)?);
        // Opening it anew needs no claim to own a descriptor that only a variable vouches for.
        Ok((Self::from_fd(file::open_descriptor(descriptor)?.into())?, rank))
    }
}
