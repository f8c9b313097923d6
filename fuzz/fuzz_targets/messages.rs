//! Whatever fragments a peer sends, the message layer neither crashes nor loops.

#![no_main]

mod common;

use shmfifo::fragment;
use shmfifo::message::{Endpoint, Pattern};

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, [u8; 5], u16)>| {
    let (segment, _) = common::segment();
    let mut peer = fragment::Endpoint::attach(&segment, 1, &common::config()).unwrap();
    let world = Endpoint::attach(&segment, 0, &common::config()).unwrap();
    let mut requests = Vec::new();
    for (action, numbers, len) in steps {
        let (tag, len) = (u32::from(numbers[0] % 2), usize::from(len));
        match action % 32 {
            20 => requests.extend(world.owned().isend((1, tag), vec![0; len])),
            21 => requests.extend(world.owned().irecv((1, tag), vec![0; len])),
            22 => requests.extend(world.owned().irecv(Pattern::ANY, vec![0; len])),
            23 => drop(world.try_claim(Pattern::ANY)),
            24 => drop(requests.pop()),
            25 => requests.iter_mut().take(1).for_each(|request| request.cancel()),
            26..32 => drop((world.progress(), peer.poll(|_, _| {}))),
            kind => {
                // Small numbers name real operations, and the rest probe the limits.
                let word = |n: u8| match n {
                    0..128 => u64::from(n % 8) | u64::from(n / 8 % 4) << 32,
                    128..192 => 1 << (n - 128),
                    _ => u64::MAX >> (n - 192),
                };
                let mut bytes = numbers.map(|n| word(n).to_le_bytes()).concat();
                bytes.resize(if action < 128 { 40 } else { len % 1024 }, 0);
                let _ = peer.try_send(0, kind, &bytes);
                let _ = world.progress();
            }
        }
    }
    // With its peer gone, closing must end.
    drop((peer, requests));
    let _ = world.close();
});
