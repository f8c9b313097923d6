//! Cells: bytes that one rank writes once and any number of others read.
//!
//! A rank has 64 cells. Each is a *head*, which holds a label and a short payload, and a longer payload
//! takes some of the 64 blocks of the rank's *arena*. The heads of all ranks for one cell number lie side by
//! side, so a step of a collective reads few pages.
//!
//! ```text
//! head | a bit for each reader | label, payload's length and first block | short payload |
//! row  | a word for each writer, with a bit for each cell | a bit for each rank that waits for this one |
//! ```
//!
//! The writer gives a cell to some readers by flipping their bits in the head. A reader gives it back by
//! flipping the cell's bit in its own row. So a cell is a reader's exactly while the two bits differ, and
//! nothing that an earlier collective has left can pass for new. Neither side needs a read-modify-write.
//! The writer reads the rows only when it is short of a cell.
//!
//! A rank that is about to sleep *enlists* in the row of the rank that it waits for, and looks once more.
//! A rank that has flipped any bit looks at its own row before it sleeps or returns, and wakes those there.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::layout::{CELLS, CellLayout};
use crate::segment::memory::{AtomicU64, Region, fence};

/// What a payload is, in its collective's terms.
pub type Label = [u8; 32];

/// A label, and then the payload's length and first block as two `u32`.
const LABEL_AND_PLACE: usize = size_of::<Label>() + 8;

/// A free cell, and the blocks for its payload.
#[derive(Clone, Copy)]
pub struct Room {
    cell: usize,
    len: usize,
    blocks: u64,
}

/// The cells that this rank has given to one reader, and what that reader's row last said.
#[derive(Clone, Copy, Default)]
struct Reader {
    given: u64,
    returned: u64,
}

pub struct Cells {
    rank: usize,
    memory: Region,
    layout: CellLayout,
    readers: Box<[Reader]>,
    /// This rank's copy of the bits in each of its heads.
    bits: Box<[u64]>,
    /// The cells that some reader may still have, and their blocks: all together, and for each.
    busy: u64,
    busy_blocks: u64,
    blocks: [u64; CELLS],
    /// Whether it has flipped a bit since it last looked for ranks to wake.
    has_flipped: bool,
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

impl Cells {
    pub(crate) fn of(member: &Member) -> Self {
        let layout = member.layout().cells();
        Self {
            rank: member.rank(),
            memory: member.memory().clone(),
            readers: vec![Reader::default(); layout.ranks].into(),
            bits: vec![0; CELLS * layout.words].into(),
            layout,
            busy: 0,
            busy_blocks: 0,
            blocks: [0; CELLS],
            has_flipped: false,
        }
    }

    /// The longest payload.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        CELLS * self.layout.block
    }

    /// The word in which `reader` gives cells back to `writer`.
    #[inline(always)]
    fn returns(&self, reader: usize, writer: usize) -> &AtomicU64 {
        self.memory.u64_at(self.layout.row(reader) + 8 * writer)
    }

    /// Room for `len` bytes in a cell, if that is free and the arena has them.
    #[inline(always)]
    pub fn find_room(&mut self, cell: usize, len: usize) -> Option<Room> {
        self.known_room(cell, len).or_else(|| {
            self.collect_returns();
            self.known_room(cell, len)
        })
    }

    #[inline(always)]
    fn known_room(&self, cell: usize, len: usize) -> Option<Room> {
        if self.busy >> cell & 1 == 1 || len > self.capacity() {
            return None;
        }
        if len <= self.layout.most_inline() {
            return Some(Room { cell, len, blocks: 0 });
        }
        let count = len.div_ceil(self.layout.block);
        // A bit stays set where so many free blocks start.
        let (mut starts, mut run) = (!self.busy_blocks, 1);
        while run < count {
            let more = run.min(count - run);
            (starts, run) = (starts & starts >> more, run + more);
        }
        let first = set_bits(starts).next()?;
        Some(Room { cell, len, blocks: u64::MAX >> (CELLS - count) << first })
    }

    #[inline(never)]
    fn collect_returns(&mut self) {
        self.busy = 0;
        for rank in 0..self.readers.len() {
            let Reader { given, returned } = self.readers[rank];
            if given != returned {
                // Pairs with the Release in `take`.
                let returned = self.returns(rank, self.rank).load(Acquire);
                self.readers[rank].returned = returned;
                self.busy |= given ^ returned;
            }
        }
        self.busy_blocks = set_bits(self.busy).fold(0, |all, cell| all | self.blocks[cell]);
    }

    /// After `find_room` has failed for a cell, a reader that is in its way with a cell that `counts`.
    pub fn holder(&self, cell: usize, counts: impl Fn(usize) -> bool) -> Option<usize> {
        let is_in_way = |other| {
            if self.busy >> cell & 1 == 1 { other == cell } else { self.blocks[other] != 0 }
        };
        let cells = set_bits(self.busy).filter(|&other| is_in_way(other) && counts(other));
        let cells = cells.fold(0, |all, cell| all | 1u64 << cell);
        self.readers.iter().position(|reader| (reader.given ^ reader.returned) & cells != 0)
    }

    /// Where a payload of `len` bytes lies.
    #[inline(always)]
    fn payload_at(&self, (writer, cell): (usize, usize), len: usize, block: usize) -> usize {
        match len <= self.layout.most_inline() {
            true => self.layout.head(writer, cell) + self.layout.inline,
            false => self.layout.arena(writer) + block * self.layout.block,
        }
    }

    /// Has `fill` write a payload in room that has just been found, and gives it to these distinct ranks.
    #[inline(always)]
    pub fn publish(
        &mut self,
        Room { cell, len, blocks }: Room,
        label: &Label,
        readers: impl Iterator<Item = usize>,
        fill: impl FnOnce(&mut [u8]),
    ) {
        assert!(self.busy >> cell & 1 == 0 && self.busy_blocks & blocks == 0);
        let (words, first) = (self.layout.words, blocks.trailing_zeros());
        let head = self.layout.head(self.rank, cell);
        let payload = self.payload_at((self.rank, cell), len, first as usize);
        let bits = &mut self.bits[cell * words..][..words];
        for rank in readers {
            self.readers[rank].given ^= 1 << cell;
            bits[rank / 64] ^= 1 << (rank % 64);
        }
        (self.busy, self.busy_blocks) = (self.busy | 1 << cell, self.busy_blocks | blocks);
        (self.blocks[cell], self.has_flipped) = (blocks, true);
        // SAFETY: these bytes are this rank's, within the head or the room's blocks. Every reader has given
        // them back, and none looks at them again until its bit flips.
        unsafe {
            fill(&mut self.memory.bytes_mut(payload, len));
            let to = &mut *self.memory.bytes_mut(head + 8 * words, LABEL_AND_PLACE);
            let place = len as u64 | u64::from(first) << 32;
            to[..size_of::<Label>()].copy_from_slice(label);
            to[size_of::<Label>()..].copy_from_slice(&place.to_le_bytes());
        }
        for (word, &bits) in bits.iter().enumerate() {
            // Pairs with the Acquire in `peek`.
            self.memory.u64_at(head + 8 * word).store(bits, Release);
        }
    }

    /// A writer's cell, if it is this rank's to read.
    #[inline(always)]
    pub fn peek(&self, writer: usize, cell: usize) -> Option<Given> {
        let (head, me) = (self.layout.head(writer, cell), self.rank);
        // Pairs with the Release in `publish`.
        let given = self.memory.u64_at(head + me / 64 * 8).load(Acquire) >> (me % 64);
        let returned = self.returns(me, writer).load(Relaxed);
        if (given ^ returned >> cell) & 1 == 0 {
            self.memory.prefetch(head + 64);
            return None;
        }
        // SAFETY: it is within the head, which its writer leaves alone until this rank gives it back.
        let bytes = unsafe { self.memory.bytes(head + 8 * self.layout.words, LABEL_AND_PLACE) };
        let (label, place) = bytes.split_first_chunk()?;
        let place = u64::from_le_bytes(*place.first_chunk()?);
        let (len, block) = (place as u32 as usize, (place >> 32) as usize);
        Some(Given { label: *label, writer, cell, len, block })
    }

    /// Shows the payload of a cell that has just been peeked at, and gives the cell back.
    #[inline(always)]
    pub fn take<R>(&mut self, given: Given, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let Given { writer, cell, len, block, .. } = given;
        if len > self.layout.most_inline() && len > CELLS.saturating_sub(block) * self.layout.block
        {
            return Err(Error::Corrupt { rank: writer, what: "a cell beyond its arena" });
        }
        let payload = self.payload_at((writer, cell), len, block);
        // SAFETY: it is within the head or the arena, and stays as it is until the store below.
        let result = read(&unsafe { self.memory.bytes(payload, len) });
        let returns = self.returns(self.rank, writer);
        // Pairs with the Acquire in `collect_returns`.
        returns.store(returns.load(Relaxed) ^ 1 << cell, Release);
        self.has_flipped = true;
        Ok(result)
    }

    /// Asks to be woken when `rank` next flips a bit. What it flipped before that is visible on return.
    pub fn enlist(&self, rank: usize) {
        let word = self.memory.u64_at(self.layout.sleepers(rank) + self.rank / 64 * 8);
        word.fetch_or(1 << (self.rank % 64), Relaxed);
        // Pairs with the fence in `wake_sleepers`.
        fence(SeqCst);
    }

    /// Calls `wake` for each rank that has enlisted here, if this one has flipped a bit since the last call.
    #[inline(always)]
    pub fn wake_sleepers(&mut self, mut wake: impl FnMut(usize)) {
        if !std::mem::take(&mut self.has_flipped) {
            return;
        }
        // Pairs with the fence in `enlist`.
        fence(SeqCst);
        for n in 0..self.layout.words {
            let word = self.memory.u64_at(self.layout.sleepers(self.rank) + 8 * n);
            if word.load(Relaxed) != 0 {
                set_bits(word.swap(0, Relaxed)).for_each(|bit| wake(64 * n + bit));
            }
        }
    }
}

/// A cell that is this rank's to read. Only one may be made for a cell before that is taken.
pub struct Given {
    pub label: Label,
    writer: usize,
    cell: usize,
    len: usize,
    block: usize,
}
