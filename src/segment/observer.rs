//! A segment as an outsider reads it.
//!
//! It reads with system calls and has no mapping. So it cannot write, takes no lock, and is not
//! killed if the file shrinks.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::handle::Segment;
use super::layout::{Layout, board};
use super::member::{ABSENT, CLOSED, DEAD, Member, WRITTEN_OFF};
use super::{file, lock};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Presence {
    Absent,
    Attached,
    Closed,
    Dead,
}

#[derive(Debug)]
pub(crate) struct Observer {
    pub(crate) file: File,
    pub(crate) layout: Layout,
}

impl Observer {
    /// Follows links, since those in `/proc` are the only way to a file that has lost its name.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = file::options(nix::libc::O_NONBLOCK).write(false).open(path);
        let file = file.map_err(|cause| Error::os(format!("open {}", path.display()), cause))?;
        let layout = file::read_header(&file, path)?
            .ok_or_else(|| file::refuse(path, "it has no header; check the path"))?;
        Ok(Self { file, layout })
    }

    pub(crate) fn of(segment: &Segment) -> Result<Self> {
        Self::open(format!("{}/{}", file::DESCRIPTORS, segment.as_fd().as_raw_fd()).as_ref())
    }

    /// It shares the member's description, and so needs no `/proc`.
    pub(crate) fn beside(member: &Member) -> Result<Self> {
        let file = member.segment().shared.file.try_clone();
        let file = file.map_err(|cause| Error::os("open the segment again", cause))?;
        Ok(Self { file, layout: *member.layout() })
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        file::path_of(&self.file)
    }

    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.file
            .read_exact_at(bytes, offset as u64)
            .map_err(|cause| Error::os("read the segment", cause))
    }

    pub(crate) fn words(&self, offset: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0u64; count];
        self.read(offset, bytemuck::cast_slice_mut(&mut words))?;
        Ok(words)
    }

    pub(crate) fn word32(&self, offset: usize) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read(offset, &mut bytes).map(|()| u32::from_ne_bytes(bytes))
    }

    pub(crate) fn presence(&self, rank: usize) -> Result<Presence> {
        let read = || self.word32(self.layout.board(rank).start + board::PRESENCE);
        Ok(match read()? {
            ABSENT => Presence::Absent,
            CLOSED => Presence::Closed,
            DEAD | WRITTEN_OFF => Presence::Dead,
            _ if !lock::is_free(&self.file, rank) => Presence::Attached,
            // It may have closed between our two looks.
            _ if read()? == CLOSED => Presence::Closed,
            _ => Presence::Dead,
        })
    }
}
