//! Tests of reply buffers and pool exhaustion, which no public call can reach alone. They are not in `fragment`, since
//! the loom models compile that with no real segment.

use crate::fragment::Endpoint;
use crate::{Config, Segment};

fn payload(number: u8, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |at| number.wrapping_add((at % 251) as u8))
}

#[test]
fn reply_buffers_at_a_rank_that_has_gone_are_freed_once_its_answers_are_read() {
    let config = Config::new();
    let segment = Segment::create_unnamed(2, &config).unwrap();
    let [mut owner, mut keeper]: [Endpoint; 2] =
        std::array::from_fn(|rank| Endpoint::attach(&segment, rank, &config).unwrap());
    let send = |from: &mut Endpoint, dest| {
        let room = from.outbox.find_room(dest, 1000, 0).unwrap().unwrap();
        from.outbox.fill(room, 0, 1000, |to| to.fill(7));
        room.is_reply_buffer()
    };
    let read = |rank: &mut Endpoint| rank.poll(|_, got| assert_eq!(got.bytes, [7; 1000])).unwrap();
    assert!(!send(&mut keeper, 0) && !send(&mut keeper, 0) && read(&mut owner) == 2);
    assert!(send(&mut owner, 1) && read(&mut keeper) == 1);
    // One comes back, and the other is never read.
    assert!(send(&mut owner, 1) && send(&mut keeper, 0));
    drop(keeper);
    owner.recall_reply_buffers();
    assert!(!owner.outbox.has_no_reply_buffer());
    assert_eq!(read(&mut owner), 1);
    owner.recall_reply_buffers();
    assert!(owner.outbox.has_no_reply_buffer());
}

/// It goes on for long enough that the reply buffers' counts wrap.
#[test]
fn reply_buffers_spoil_no_bytes_and_are_all_free_once_recalled() {
    for (limit, steps) in [(1024, 2_000_000), (8, 50_000), (2, 50_000)] {
        let config = Config::new().free_list_limit(limit).fragment_size(2048);
        let segment = Segment::create_unnamed(3, &config).unwrap();
        let mut ranks: [Endpoint; 3] =
            std::array::from_fn(|rank| Endpoint::attach(&segment, rank, &config).unwrap());
        let (mut sent, mut received) = ([[0u8; 3]; 3], [[0u8; 3]; 3]);
        let mut poll = |rank: &mut Endpoint| {
            let counts = &mut received[rank.rank()];
            let polled = rank.poll(|_, got| {
                assert_eq!(got.tag, counts[got.source]);
                assert!(got.bytes.iter().copied().eq(payload(got.tag, got.bytes.len())));
                counts[got.source] = got.tag.wrapping_add(1);
            });
            polled.unwrap()
        };
        let (mut random, mut reply_buffers) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..steps {
            let (me, dest) = (random.usize(..3), random.usize(..3));
            let (outbox, len) = (&mut ranks[me].outbox, random.usize(500..1300));
            match random.u8(..100) {
                0 => ranks[me].recall_reply_buffers(),
                1..20 => _ = poll(&mut ranks[me]),
                _ => {
                    let Some(room) = outbox.find_room(dest, len, 0).unwrap() else { continue };
                    let number = sent[me][dest];
                    outbox.fill(room, number, room.len, |to| {
                        to.iter_mut().zip(payload(number, len)).for_each(|(to, n)| *to = n)
                    });
                    sent[me][dest] = number.wrapping_add(1);
                    reply_buffers += usize::from(room.is_reply_buffer());
                }
            }
        }
        assert!(reply_buffers > steps / 100, "{reply_buffers} reply buffers at a limit of {limit}");
        while ranks.iter_mut().map(&mut poll).sum::<usize>() > 0 {}
        for rank in [0, 1, 2, 0, 1] {
            ranks[rank].recall_reply_buffers();
        }
        assert!(ranks.iter().all(|rank| rank.outbox.has_no_reply_buffer()));
    }
}

#[test]
fn pool_exhaustion_ends_once_only_one_destination_holds_fragments() {
    let config = Config::new();
    let segment = Segment::create_unnamed(3, &config).unwrap();
    let [mut sender, mut busy, mut slow]: [Endpoint; 3] =
        std::array::from_fn(|rank| Endpoint::attach(&segment, rank, &config).unwrap());
    let fill = |from: &mut Endpoint, dest| while from.try_send(dest, 0, &[7; 20_000]).is_ok() {};
    let drain = |rank: &mut Endpoint| while rank.poll(|_, _| {}).unwrap() > 0 {};
    fill(&mut sender, 2);
    assert!(!sender.outbox.is_pool_exhausted());
    fill(&mut sender, 1);
    assert!(sender.outbox.is_pool_exhausted());
    drain(&mut slow);
    // The busy destination keeps up from now on, so no send has to wait.
    for _ in 0..1000 {
        drain(&mut busy);
        sender.try_send(1, 0, &[7; 20_000]).unwrap();
    }
    assert!(!sender.outbox.is_pool_exhausted());
}
