//! Cells: bytes that one rank writes once and any number of others read.
//!
//! A rank has 64 cells. Each is a *head*, which holds a label and a short payload, and a longer payload
//! takes some of the 64 blocks of the rank's *arena*. The heads of all ranks for one cell number lie side by
//! side, so a step of a collective reads few pages.
//!
//! ```text
//! head | a bit for each reader | label, payload's length and first block, era | short payload |
//! row  | a word for each writer, with a bit for each cell | a bit for each rank that waits for this one |
//! ```
//!
//! The writer gives a cell to some readers by flipping their bits in the head. A reader gives it back by
//! flipping the cell's bit in its own row. So a cell is a reader's exactly while the two bits differ, and
//! nothing that it has read can pass for new. Neither side needs a read-modify-write.
//! The writer reads the rows only when it is short of a cell.
//!
//! A rank that is about to sleep *enlists* in the row of the rank that it waits for, and looks once more.
//! A rank that has flipped any bit looks at its own row before it sleeps or returns, and wakes those there.
//! The wake-up is an entry in the lane. So the proof of a deadlock, which needs empty lanes, cannot miss a
//! cell that has just been filled.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::copy::dirty;
use crate::segment::Member;
use crate::segment::layout::{CELLS, CellLayout};
use crate::segment::memory::{AtomicU64, Region, fence};

/// What a payload is, in its collective's terms.
pub type Label = [u64; 4];

/// A label, and then the payload's length in 32 bits, its first block in 8, and the era in 24.
const LABEL_AND_PLACE: usize = size_of::<Label>() + 8;

/// A rank that sends short payloads to one reader keeps to about this many blocks.
const HOT_BLOCKS: u32 = 3;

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
    /// Each cell says in which era it was filled.
    pub era: u32,
    /// Whether it has flipped a bit since it last looked for ranks to wake.
    has_flipped: bool,
}

pub fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

#[allow(clippy::needless_borrow, reason = "under loom, bytes come behind a guard")]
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
            era: 0,
            has_flipped: false,
        }
    }

    /// The longest payload.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        CELLS * self.layout.block
    }

    /// A word of a head or a row. The offset must be from the layout, for ranks that it has.
    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: all such words are aligned, and lie in the file.
        unsafe { self.memory.u64_unchecked(offset) }
    }

    /// The word in which `reader` gives cells back to `writer`.
    #[inline(always)]
    fn returns(&self, reader: usize, writer: usize) -> &AtomicU64 {
        assert!(reader.max(writer) < self.layout.ranks);
        self.word(self.layout.row(reader) + 8 * writer)
    }

    /// Room for `len` bytes in a cell, if that is free and the arena has them.
    #[inline(always)]
    pub fn find_room(&mut self, cell: usize, len: usize) -> Option<Room> {
        if let Some(room) = self.known_room(cell, len) {
            return Some(room);
        }
        self.collect_returns();
        self.known_room(cell, len)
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
                // Pairs with the Release in `give_back`.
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

    /// A bit for each cell that a reader may still have.
    pub fn held_by(&self, reader: usize) -> u64 {
        self.readers[reader].given ^ self.readers[reader].returned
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
        label: Label,
        readers: impl Iterator<Item = usize>,
        fill: impl FnOnce(&mut [u8]),
    ) {
        assert!(self.busy >> cell & 1 == 0 && self.busy_blocks & blocks == 0);
        let (words, first) = (self.layout.words, blocks.trailing_zeros());
        let head = self.layout.head(self.rank, cell);
        let payload = self.payload_at((self.rank, cell), len, first as usize);
        let mut count = 0;
        for rank in readers {
            count += 1;
            self.readers[rank].given ^= 1 << cell;
            self.bits[cell * words + rank / 64] ^= 1 << (rank % 64);
        }
        (self.busy, self.busy_blocks) = (self.busy | 1 << cell, self.busy_blocks | blocks);
        (self.blocks[cell], self.has_flipped) = (blocks, true);
        // SAFETY: these bytes are this rank's, within the head or the room's blocks. Every reader has given
        // them back, and none looks at them again until its bit flips.
        unsafe {
            fill(&mut self.memory.bytes_mut(payload, len));
            let to = &mut *self.memory.bytes_mut(head + 8 * words, LABEL_AND_PLACE);
            let (to, [a, b, c, d]) = (to.as_chunks_mut().0, label);
            to.copy_from_slice(
                &[a, b, c, d, len as u64 | u64::from(first | self.era << 8) << 32]
                    .map(u64::to_le_bytes),
            );
        }
        let mut word = 0;
        while word < words {
            // Pairs with the Acquire in `peek`.
            self.word(head + 8 * word).store(self.bits[cell * words + word], Release);
            word += 1;
        }
        // Blocks that were used lately are the quickest to fill again, and a reader's row is cheapest to read now.
        if blocks >> HOT_BLOCKS != 0 && len <= self.layout.block && count == 1 {
            self.collect_returns();
        }
    }

    /// A writer's cell, if it is this rank's to read.
    #[inline(always)]
    pub fn peek(&self, writer: usize, cell: usize) -> Option<Given> {
        let (head, me) = (self.layout.head(writer, cell), self.rank);
        // Pairs with the Release in `publish`.
        let given = self.word(head + me / 64 * 8).load(Acquire) >> (me % 64);
        let returned = self.returns(me, writer).load(Relaxed);
        if (given ^ returned >> cell) & 1 == 0 {
            self.memory.prefetch(head + 64);
            return None;
        }
        // SAFETY: it is within the head, which its writer leaves alone until this rank gives it back.
        let bytes = unsafe { self.memory.bytes(head + 8 * self.layout.words, LABEL_AND_PLACE) };
        let word = |n: usize| u64::from_le_bytes(bytes.as_chunks().0[n]);
        let (len, block) = (word(4) as u32 as usize, (word(4) >> 32) as u8 as usize);
        let era = (word(4) >> 40) as u32;
        Some(Given { label: [word(0), word(1), word(2), word(3)], writer, cell, len, block, era })
    }

    /// Shows the payload of a cell that has not been given back, unless its head is damaged.
    #[inline(always)]
    pub fn view<R>(&self, given: &Given, read: impl FnOnce(Payload<'_>) -> R) -> Option<R> {
        let &Given { writer, cell, len, block, .. } = given;
        let room = self.layout.most_inline().max(CELLS.saturating_sub(block) * self.layout.block);
        let payload = (len <= room).then(|| self.payload_at((writer, cell), len, block))?;
        // SAFETY: it is within the head or the arena, and stays as it is until it is given back.
        Some(read(Payload(&unsafe { self.memory.bytes(payload, len) })))
    }

    /// Gives back a cell that `peek` has found.
    #[inline(always)]
    pub fn give_back(&mut self, writer: usize, cell: usize) {
        let returns = self.returns(self.rank, writer);
        // Pairs with the Acquire in `collect_returns`.
        returns.store(returns.load(Relaxed) ^ 1 << cell, Release);
        self.has_flipped = true;
    }

    /// The writer and the label of any cell that is this rank's to read.
    pub fn unread(&self) -> Option<(usize, Label)> {
        let mut all =
            (0..CELLS).flat_map(|cell| (0..self.layout.ranks).map(move |rank| (rank, cell)));
        all.find_map(|(rank, cell)| Some((rank, self.peek(rank, cell)?.label)))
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
            let word = self.word(self.layout.sleepers(self.rank) + 8 * n);
            if word.load(Relaxed) != 0 {
                set_bits(word.swap(0, Relaxed)).for_each(|bit| wake(64 * n + bit));
            }
        }
    }
}

/// A cell that is this rank's to read.
pub struct Given {
    pub label: Label,
    writer: usize,
    cell: usize,
    len: usize,
    block: usize,
    era: u32,
}

impl Given {
    /// Whether it was filled before its writer began this era.
    pub fn is_before(&self, era: u32) -> bool {
        ((self.era.wrapping_sub(era) << 8) as i32) < 0
    }
}

/// The bytes of a step, in memory that is not read-only.
#[derive(Clone, Copy)]
pub struct Payload<'a>(&'a [u8]);

impl<'a> Payload<'a> {
    pub fn of(letter: &'a mut [u8]) -> Self {
        Self(letter)
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Shows `read` what there is of some bytes. If this rank `is_alone` in reading them, it then leaves their
    /// cache lines so that the writer can fill them again soonest.
    #[inline(always)]
    pub fn show(self, bytes: Range<usize>, is_alone: bool, read: impl FnOnce(&[u8])) {
        let bytes = self.0.get(bytes.start..bytes.end.min(self.0.len())).unwrap_or_default();
        read(bytes);
        if is_alone {
            // SAFETY: they are in the mapping, and their writer leaves them alone, or else in a letter.
            unsafe { dirty(bytes) };
        }
    }
}
