//! Garbage in live lanes and pools gives errors or wrong bytes: no crash and no endless loop.

#![no_main]

mod common;

use std::hint::black_box;
use std::os::unix::fs::FileExt;

use shmfifo::fragment::Endpoint;

/// The header and two boards come first.
const FIFOS: u64 = 4096 + 2 * 20480;

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u16, u64)>| {
    let (segment, file) = common::segment();
    let mut ranks = [0, 1].map(|rank| Endpoint::attach(&segment, rank, &common::config()).unwrap());
    for (action, number, garbage) in steps {
        let (endpoint, dest) = (&mut ranks[usize::from(action & 1)], usize::from(action >> 1 & 1));
        let len = usize::from(number) % 1025;
        match action >> 2 & 7 {
            0 => drop(endpoint.try_send(dest, 0, &vec![garbage as u8; len])),
            1 => drop(endpoint.send(dest, 0, vec![garbage as u8; len])),
            2 => drop(endpoint.reserve(dest, len).map(|mut room| room.write(|to| to.fill(garbage as u8)))),
            3 | 4 => drop(endpoint.poll(|_, got| drop(black_box(got.bytes.to_vec())))),
            _ => {
                let offset = u64::from(number) * 64 % (segment.file_size() - FIFOS);
                file.write_all_at(&garbage.to_le_bytes(), FIFOS + offset).unwrap();
            }
        }
    }
});
