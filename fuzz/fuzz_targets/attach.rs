//! A damaged header or length is refused, or describes a segment that works.

#![no_main]

mod common;

use std::os::unix::fs::FileExt;

use shmfifo::Segment;
use shmfifo::fragment::Endpoint;

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, u8)>, Option<u8>)| {
    let (_, file) = common::segment();
    for (offset, byte) in input.0 {
        file.write_all_at(&[byte], u64::from(offset % 64)).unwrap();
    }
    if let Some(pages) = input.1 {
        file.set_len(u64::from(pages) * 4096).unwrap();
    }
    let Ok(segment) = Segment::from_fd(file.into()) else { return };
    let last = segment.ranks() - 1;
    let Ok(mut endpoint) = Endpoint::attach(&segment, last, &common::config()) else { return };
    let (bytes, mut received) = (vec![7; endpoint.fragment_size()], Vec::new());
    endpoint.try_send(last, 0, &bytes).unwrap();
    endpoint.close(None, |_, got| received = got.bytes.to_vec()).unwrap();
    assert_eq!(received, bytes);
});
