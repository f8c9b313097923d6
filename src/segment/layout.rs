//! Where everything lies in the file. Other modules know only the insides of a part.
//!
//! ```text
//! file    | header | board 0 .. board p-1 | rows, heads | FIFO 0, pool 0, arena 0 | .. |
//! board   | presence, pid | heartbeat | ancestors | wake word, hot bits | doorbell | message layer | notices | counters | recorder |
//! FIFO    | lane from rank 0 | .. | lane from rank p-1 |
//! lane    | cursor, dropped, credit, bytes taken, tickets | slot 0 .. slot limit-1 | overhang |
//! pool    | small fragments | medium fragments | large fragments |
//! ```
//!
//! Every field has a fixed width and a fixed offset, so that targets agree, and a file of zeros is
//! a segment in which nothing has happened. Fields with different writers are [`APART`].

use std::ops::Range;

pub(crate) const PAGE: usize = 4096;
/// A slot is one cache line.
pub(crate) const SLOT: usize = 64;
/// Two lines, because CPUs fetch lines in pairs.
const APART: usize = 128;
/// The most slots that one entry may span: enough for 512 bytes and the headers of two layers.
pub(crate) const MAX_SPAN: usize = 9;
pub(crate) const CLASSES: usize = 3;
pub(crate) const NOTICE_WORDS: usize = 1024;
/// What a notice has in format version 1.
pub(crate) const SHORT_NOTICE_WORDS: usize = 512;
pub(crate) const COUNTER_WORDS: usize = 24;
pub(crate) const RECENT: usize = 256;
/// A rank's cells, and the blocks in its arena.
pub(crate) const CELLS: usize = 64;
pub(crate) const BLOCK_SIZES: std::ops::RangeInclusive<usize> = SLOT..=PAGE;
/// The offset in the file of the word for a report of ranks that disagree.
pub(crate) const MISMATCH_WARNING: usize = 2 * APART;
/// The offset in the file of the watchdog's words.
pub(crate) const WATCHDOG: usize = 3 * APART;
/// The offset in the file of the names of recorded calls, and the words that they may fill.
pub(crate) const NAMES: usize = 1024;
pub(crate) const NAMES_WORDS: usize = (PAGE - NAMES) / 8;
pub(crate) const RECORDER_WORDS: usize = 500;

/// Offsets in a rank's board.
pub(crate) mod board {
    pub(crate) const PRESENCE: usize = 0;
    pub(crate) const PID: usize = 4;
    pub(crate) const GONE_BEFORE: usize = 8;
    pub(crate) const HEARTBEAT: usize = super::APART;
    pub(crate) const FAMILY: usize = 2 * super::APART;
    /// Far from the start of a page: a load waits for an earlier store to the same offset in
    /// another page, and that is where buffers and cursors tend to be.
    pub(crate) const WAKE: usize = 2432;
    /// One bit for each sender, in 32-bit words.
    pub(crate) const HOT: usize = WAKE + 8;
    pub(crate) const DOORBELL: usize = WAKE + 256;
    pub(crate) const MESSAGE: usize = super::PAGE;
    pub(crate) const SUSPICION: usize = MESSAGE + 1024;
    pub(crate) const IS_WAITING: usize = MESSAGE + 1536;
    pub(crate) const CALL_REQUEST: usize = MESSAGE + 1792;
    pub(crate) const WATCHED_AT: usize = MESSAGE + 1920;
    pub(crate) const RECENT: usize = MESSAGE + 2048;
    pub(crate) const NOTICES: usize = 2 * super::PAGE;
}

/// Offsets in a lane.
pub(crate) mod lane {
    pub(crate) const CURSOR: usize = 0;
    pub(crate) const DROPPED: usize = 4;
    pub(crate) const CREDIT: usize = 8;
    /// On a line of its own, since it is mostly the sender that writes it.
    pub(crate) const TAKEN: usize = 64;
    pub(crate) const TICKETS: usize = TAKEN + 8;
    pub(crate) const SLOTS: usize = super::APART;
}

/// Fragments of one size.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Class {
    pub(crate) size: u32,
    pub(crate) count: u32,
}

impl Class {
    pub(crate) fn stride(self) -> usize {
        (self.size as usize).next_multiple_of(SLOT)
    }

    fn len(self) -> u64 {
        self.stride() as u64 * u64::from(self.count)
    }
}

/// Where the cells of collectives lie. `collective::cells` has what they hold.
#[derive(Clone, Copy)]
pub(crate) struct CellLayout {
    pub(crate) ranks: usize,
    /// The words that hold a bit for each rank.
    pub(crate) words: usize,
    /// The offset of a short payload in its head.
    pub(crate) inline: usize,
    pub(crate) block: usize,
    /// For each kind of part, the offset of the first and the distance to the next.
    rows: (usize, usize),
    heads: (usize, usize),
    arenas: (usize, usize),
}

impl CellLayout {
    /// The layout, given where the rows start, and the first arena with the distance to the next.
    fn new(ranks: usize, block: usize, start: usize, arenas: (usize, usize)) -> Self {
        let words = ranks.div_ceil(64);
        let inline = (8 * words + 40).next_multiple_of(16);
        let rows = (start, (8 * ranks).next_multiple_of(APART) + APART);
        let heads = (start + ranks * rows.1, (inline + 16).next_multiple_of(APART));
        Self { ranks, words, inline, block, rows, heads, arenas }
    }

    #[inline(always)]
    pub(crate) fn most_inline(&self) -> usize {
        self.heads.1 - self.inline
    }

    #[inline(always)]
    pub(crate) fn row(&self, rank: usize) -> usize {
        self.rows.0 + rank * self.rows.1
    }

    #[inline(always)]
    pub(crate) fn sleepers(&self, rank: usize) -> usize {
        self.row(rank + 1) - APART
    }

    #[inline(always)]
    pub(crate) fn head(&self, rank: usize, cell: usize) -> usize {
        assert!(rank < self.ranks && cell < CELLS);
        self.heads.0 + (cell * self.ranks + rank) * self.heads.1
    }

    #[inline(always)]
    pub(crate) fn arena(&self, rank: usize) -> usize {
        self.arenas.0 + rank * self.arenas.1
    }
}

/// The numbers from which every offset follows.
///
/// Offsets are `usize`: a segment is mapped only if [`file_len`](Self::file_len) fits one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Layout {
    pub(crate) ranks: usize,
    pub(crate) limit: usize,
    /// In ascending size.
    pub(crate) classes: [Class; CLASSES],
    /// Always [`NOTICE_WORDS`] in a file that ranks can attach to.
    pub(crate) notice_words: usize,
    /// The bytes in a block of an arena. It is zero in a file from before there were cells.
    pub(crate) block: usize,
}

impl Layout {
    /// Divides `pool_size` bytes among an arena and at most `limit` fragments of the size classes.
    pub(crate) fn new(ranks: usize, limit: usize, fragment_size: usize, pool_size: usize) -> Self {
        let sizes = [1024 + 64, 4096 + 64, fragment_size].map(|size| size.min(fragment_size));
        let mut classes = sizes.map(|size| Class { size: size as u32, count: 0 });
        // A pool too small to spare the least arena keeps all its bytes.
        let block = (pool_size / 11 / CELLS / SLOT * SLOT).min(*BLOCK_SIZES.end());
        let (mut fragments, mut bytes) = (limit, pool_size - CELLS * block);
        let block = block.max(*BLOCK_SIZES.start());
        // The largest class chooses first, because it can carry anything. Each takes this many
        // twentieths of the bytes that are left.
        for (class, share) in classes.iter_mut().zip([20, 15, 12]).rev() {
            let at_least = usize::from(fragments == limit);
            let count = (bytes / 20 * share / class.stride()).clamp(at_least, fragments);
            class.count = count as u32;
            fragments -= count;
            bytes = bytes.saturating_sub(count * class.stride());
        }
        Self { ranks, limit, classes, notice_words: NOTICE_WORDS, block }
    }

    /// Slots grow as the square of the ranks, so the limit falls to keep a FIFO near 1 MiB.
    pub(crate) fn default_limit(ranks: usize) -> usize {
        (16384 / ranks.next_power_of_two()).clamp(64, 1024)
    }

    pub(crate) fn fragment_size(&self) -> usize {
        self.classes[CLASSES - 1].size as usize
    }

    pub(crate) fn fragments(&self) -> usize {
        self.classes.iter().map(|class| class.count as usize).sum()
    }

    /// An odd multiple of [`APART`], so that lanes start in different cache sets.
    fn lane_len(&self) -> usize {
        (lane::SLOTS + (self.limit + MAX_SPAN - 1) * SLOT).next_multiple_of(APART) | APART
    }

    /// The offset of the counters in a board. It is not at the start of a page, like `board::WAKE`.
    fn counters(&self) -> usize {
        board::NOTICES + 2 * 8 * self.notice_words + 1280
    }

    fn board_len(&self) -> usize {
        let recorder = if self.block == 0 { 0 } else { 8 * RECORDER_WORDS };
        (self.counters() + (self.ranks + 2) * 8 * COUNTER_WORDS + recorder).next_multiple_of(PAGE)
    }

    /// The offset of a rank's recorder. A file from before there were cells has none.
    pub(crate) fn recorder(&self, rank: usize) -> Option<usize> {
        (self.block != 0).then(|| self.counter_row(rank, self.ranks + 2))
    }

    fn fifo_len(&self) -> u64 {
        (self.ranks as u64 * self.lane_len() as u64).next_multiple_of(PAGE as u64)
    }

    fn pool_len(&self) -> u64 {
        self.classes.iter().map(|class| class.len()).sum::<u64>().next_multiple_of(PAGE as u64)
    }

    /// One rank's share of the rows and heads.
    fn cells_len(&self) -> usize {
        let CellLayout { rows, heads, .. } = CellLayout::new(self.ranks, self.block, 0, (0, 0));
        if self.block == 0 { 0 } else { (rows.1 + CELLS * heads.1).next_multiple_of(PAGE) }
    }

    fn arena_len(&self) -> u64 {
        (CELLS * self.block) as u64
    }

    fn fifo_start(&self, rank: usize) -> u64 {
        let [header, board, fifo, pool] = self.part_lens();
        header + self.ranks as u64 * board + rank as u64 * (fifo + pool)
    }

    /// The lengths of the header, a board with its share of the rows and heads, a FIFO, and a pool with its arena.
    pub(crate) fn part_lens(&self) -> [u64; 4] {
        let board = (self.board_len() + self.cells_len()) as u64;
        [PAGE as u64, board, self.fifo_len(), self.pool_len() + self.arena_len()]
    }

    pub(crate) fn cells(&self) -> CellLayout {
        let arenas = (self.pool(0).end, self.home(0).len());
        CellLayout::new(self.ranks, self.block, self.board(self.ranks).start, arenas)
    }

    pub(crate) fn file_len(&self) -> u64 {
        self.fifo_start(self.ranks)
    }

    pub(crate) fn board(&self, rank: usize) -> Range<usize> {
        PAGE + rank * self.board_len()..PAGE + (rank + 1) * self.board_len()
    }

    /// The offset of one of a rank's rows of counters, of which there are two more than ranks.
    pub(crate) fn counter_row(&self, rank: usize, row: usize) -> usize {
        self.board(rank).start + self.counters() + row * 8 * COUNTER_WORDS
    }

    pub(crate) fn lane(&self, sender: usize, receiver: usize) -> Range<usize> {
        let start = self.fifo_start(receiver) as usize + sender * self.lane_len();
        start..start + self.lane_len()
    }

    pub(crate) fn pool(&self, rank: usize) -> Range<usize> {
        let start = self.fifo_start(rank) + self.fifo_len();
        start as usize..(start + self.pool_len()) as usize
    }

    /// A rank's FIFO, pool and arena.
    pub(crate) fn home(&self, rank: usize) -> Range<usize> {
        self.fifo_start(rank) as usize..self.fifo_start(rank + 1) as usize
    }

    /// The offset in a pool, and the class, of each fragment in the order of their numbers.
    pub(crate) fn fragment_offsets(&self) -> impl Iterator<Item = (usize, usize)> {
        let classes = self.classes;
        (0..CLASSES).flat_map(move |class| {
            let start: u64 = classes[..class].iter().map(|smaller| smaller.len()).sum();
            let stride = classes[class].stride();
            (0..classes[class].count as usize).map(move |n| (start as usize + n * stride, class))
        })
    }
}
