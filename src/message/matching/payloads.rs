//! Memory for the payloads of messages that wait for a receive.
//!
//! It comes from mappings of our own, because the heap can give pages back only by walking all that
//! the application keeps there. A mapping is a *block* of equal slots. An empty block is kept for
//! reuse until the burst is over, or until a block of another length is needed.

use memmap2::MmapMut;

use crate::copy::copy;
use crate::error::{Error, Result};
use crate::message::table::{Id, List, Slab};

/// Slots up to a quarter of this share a block. A larger one has a block to itself.
const SHARED_BLOCK: usize = 64 << 10;
/// Each doubling of length has eight sizes of slot, so a slot wastes at most an eighth.
const SIZES: usize = 8 * SHARED_BLOCK.ilog2() as usize;
const NO_SLOT: u32 = u32::MAX;

struct Block {
    memory: MmapMut,
    slot: usize,
    used: usize,
    /// The offset of a freed slot, whose first bytes hold the offset of the next.
    freed: u32,
    /// The offset from which no slot has been used.
    fresh: usize,
}

impl Block {
    fn is_full(&self) -> bool {
        self.freed == NO_SLOT && self.fresh + self.slot > self.memory.len()
    }
}

/// A slot. It stays where it is until it is given to [`Payloads::free`].
pub struct Payload {
    block: Id<Block>,
    offset: u32,
    len: usize,
}

pub struct Payloads {
    blocks: Slab<Block>,
    /// For each size of slot, the blocks that are neither full nor empty.
    open: [List<Block>; SIZES],
    empty: List<Block>,
    bytes: usize,
    mapped: usize,
}

fn slot_for(len: usize) -> Option<usize> {
    let len = len.max(64);
    len.checked_next_multiple_of(1 << (len.ilog2() - 3))
}

fn size_number(slot: usize) -> usize {
    8 * slot.ilog2() as usize + (slot >> (slot.ilog2() - 3)) % 8
}

impl Payloads {
    pub fn new() -> Self {
        let open = [List::EMPTY; SIZES];
        Self { blocks: Slab::new(), open, empty: List::EMPTY, bytes: 0, mapped: 0 }
    }

    pub fn allocate(&mut self, len: u64) -> Result<Payload> {
        let no_memory = || Error::OutOfMemory { what: "an unexpected message" };
        let len = usize::try_from(len).map_err(|_| no_memory())?;
        let slot = slot_for(len).ok_or_else(no_memory)?;
        let id = match self.open.get(size_number(slot)).and_then(List::first) {
            Some(id) => self.close(id),
            None => self.empty_block(slot).ok_or_else(no_memory)?,
        };
        let block = &mut self.blocks[id];
        let mut offset = block.freed;
        if offset == NO_SLOT {
            (offset, block.fresh) = (block.fresh as u32, block.fresh + slot);
        } else {
            block.freed = u32::from_ne_bytes(block.memory[offset as usize..].as_chunks().0[0]);
        }
        block.used += 1;
        self.bytes += len;
        self.file(id);
        Ok(Payload { block: id, offset, len })
    }

    pub fn free(&mut self, Payload { block: id, offset, len }: Payload) {
        if !self.blocks[id].is_full() {
            self.close(id);
        }
        let block = &mut self.blocks[id];
        block.memory[offset as usize..][..4].copy_from_slice(&block.freed.to_ne_bytes());
        (block.freed, block.used) = (offset, block.used - 1);
        self.bytes -= len;
        self.file(id);
    }

    /// Takes a block off its list of open ones.
    fn close(&mut self, id: Id<Block>) -> Id<Block> {
        let size = size_number(self.blocks[id].slot);
        self.blocks.unlink(&mut self.open[size], id);
        id
    }

    /// Puts a block on the list that suits it. A full one is on none.
    fn file(&mut self, id: Id<Block>) {
        match &self.blocks[id] {
            block if block.used == 0 => self.blocks.push(&mut self.empty, id),
            block if block.is_full() => {}
            &Block { slot, .. } => self.blocks.push(&mut self.open[size_number(slot)], id),
        }
    }

    fn empty_block(&mut self, slot: usize) -> Option<Id<Block>> {
        let len = if slot <= SHARED_BLOCK / 4 { SHARED_BLOCK } else { slot };
        let kept = self.blocks.iter(&self.empty).take(32).find(|(_, b)| b.memory.len() == len);
        let memory = match kept.map(|(id, _)| id) {
            Some(id) => self.take_empty(id),
            None => {
                // So empty blocks never add to the most that has been in use.
                self.unmap_down_to(self.mapped.saturating_sub(len));
                self.blocks.reserve(1).ok()?;
                MmapMut::map_anon(len).ok()?
            }
        };
        self.mapped += len;
        Some(self.blocks.insert(Block { memory, slot, used: 0, freed: NO_SLOT, fresh: 0 }))
    }

    fn take_empty(&mut self, id: Id<Block>) -> MmapMut {
        self.blocks.unlink(&mut self.empty, id);
        let memory = self.blocks.remove(id).memory;
        self.mapped -= memory.len();
        memory
    }

    fn unmap_down_to(&mut self, mapped: usize) {
        while let Some(id) = self.empty.first().filter(|_| self.mapped > mapped) {
            self.take_empty(id);
        }
    }

    pub fn read(&self, payload: &Payload) -> &[u8] {
        &self.blocks[payload.block].memory[payload.offset as usize..][..payload.len]
    }

    /// False, with nothing written, if the chunk would run past the payload's end.
    pub fn write(&mut self, payload: &Payload, at: usize, chunk: &[u8]) -> bool {
        let room = &mut self.blocks[payload.block].memory[payload.offset as usize..][..payload.len];
        room.get_mut(at..at + chunk.len()).map(|to| copy(to, chunk)).is_some()
    }

    /// The bytes of the payloads, and of the blocks that are mapped for them.
    pub fn usage(&self) -> (usize, usize) {
        (self.bytes, self.mapped)
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.heap_bytes()
    }

    /// Gives the empty blocks back to the system.
    pub fn shrink(&mut self) {
        self.unmap_down_to(0);
        self.blocks.shrink(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_keep_their_bytes_and_every_block_goes_back() {
        let (mut random, mut payloads) = (fastrand::Rng::with_seed(6), Payloads::new());
        let mut kept = Vec::new();
        for step in 0..20_000 {
            if random.usize(..400) > kept.len() && step < 19_000 {
                let longest = [100, 3000, 100_000][random.usize(..3)];
                let bytes = vec![step as u8; random.usize(1..longest)];
                let payload = payloads.allocate(bytes.len() as u64).unwrap();
                assert!(
                    payloads.write(&payload, 0, &bytes) && !payloads.write(&payload, 1, &bytes)
                );
                kept.push((payload, bytes));
            } else if !kept.is_empty() {
                let (payload, bytes) = kept.swap_remove(random.usize(..kept.len()));
                assert!(payloads.read(&payload) == bytes);
                payloads.free(payload);
            }
        }
        payloads.shrink();
        assert_eq!(payloads.usage(), (0, 0));
    }

    #[test]
    fn bursts_of_different_lengths_do_not_add_up() {
        let mut payloads = Payloads::new();
        for len in [100, 2500, 20_000, 60_000, 1000] {
            let burst: Vec<_> =
                (0..(4 << 20) / len).map(|_| payloads.allocate(len).unwrap()).collect();
            assert!(payloads.usage().1 < 5 << 20, "{len}: {:?}", payloads.usage());
            burst.into_iter().for_each(|payload| payloads.free(payload));
        }
    }
}
