//! The message layer.

use shmfifo::message::{
    Accounts, Address, Blocked, Buffer, BufferMut, Call, Endpoint, Label, Labels, Level, Message,
    Pattern, PeerAccounts, Reason, Request, Scope, SharedEndpoint, Sink, Source, Status, Threading,
};
use shmfifo::{Config, Error, Result, Segment};

use crate::{assert_fails, assert_is_open};

fn parts(status: Status) -> (usize, u32, usize) {
    (status.rank, status.tag, status.len)
}

pub fn alone(config: &Config) -> Result<Endpoint> {
    Endpoint::attach(&Segment::create_unnamed(1, config)?, 0, config)
}

/// The part of one launched rank.
pub fn join(how: &str) -> Result<()> {
    match how {
        "join_with" => ring(Endpoint::join_with(&Config::new())?),
        "join_shared" => ring(SharedEndpoint::join_shared(&Config::new())?),
        _ => {
            let (segment, rank) = Segment::from_launcher()?;
            ring(SharedEndpoint::attach_shared(&segment, rank, &Config::new())?)
        }
    }
}

/// Passes a message that is too long to buffer to the next rank.
fn ring<T: Threading>(world: Endpoint<T>) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.ranks());
    let before = (rank + ranks - 1) % ranks;
    let receive = world.owned().irecv((before, 7), vec![0; 200_000])?;
    world.ssend(((rank + 1) % ranks, 7), &[rank as u8; 100_000])?;
    let (status, bytes) = receive.into_vec()?;
    assert!(parts(status) == (before, 7, 100_000) && bytes == [before as u8; 100_000]);
    world.barrier()?;
    world.close()
}

pub fn blocking(config: &Config) -> Result<()> {
    const TO: Address = Address::new(0, 1).context(5);
    const FROM: Pattern = Pattern::ANY.source(0).tag(1).context(5);
    let (world, mut buffer) = (alone(&config.clone().budget(1 << 20))?, [0; 4]);
    assert!(!world.progress()?);
    assert_is_open(world.watch()?);

    world.send(TO, b"one")?;
    assert_eq!(parts(world.probe(FROM)?), (0, 1, 3));
    assert_eq!(world.try_probe(FROM)?.map(parts), Some((0, 1, 3)));
    assert!(world.try_probe(Pattern::ANY)?.is_none() && world.try_claim((0, 1))?.is_none());

    let Accounts { pool, budget, unexpected, loaned, any_source_buffers, .. } = world.accounts()?;
    assert_eq!((pool.fragments, budget, unexpected.now), (3, 1 << 20, 259));
    assert_eq!([loaned, any_source_buffers], [Level::default(); 2]);
    let own = world.accounts()?;
    assert_eq!((own.unexpected_messages, own.unmatched_receives), (1, 0));
    assert_eq!((own.loans, own.stall_warnings), (0, 0));
    assert!(own.payload_bytes + own.queue_bytes > 0);
    let peer: PeerAccounts = world.peer_accounts(0)?;
    assert_eq!((peer.fragments_held, peer.unexpected.most, peer.kernel_copies), (0, 259, 0));
    assert_eq!((peer.send_buffers.now, peer.receive_buffers.now), (0, 0));
    assert!(peer.share >= 259 && !peer.is_parked);

    let message: Message<'_> = world.claim(FROM)?;
    assert_eq!(parts(message.status()), (0, 1, 3));
    assert_eq!((parts(message.recv(&mut buffer)?), &buffer), ((0, 1, 3), b"one\0"));

    world.try_send((0, 2), b"four")?;
    assert_eq!((parts(world.recv(Pattern::ANY, &mut buffer)?), &buffer), ((0, 2, 4), b"four"));
    world.send((0, 3), b"seven")?;
    let cut = world.recv((0, 3), &mut buffer);
    assert_fails!(cut, Error::Truncated { rank: 0, tag: 3, len: 5, room: 4, .. });
    assert_fails!(world.send((0, u32::MAX), b""), Error::Argument { .. });
    world.close()
}

pub fn requests(config: &Config) -> Result<()> {
    let (world, mut borrowed) = (alone(config)?, [0; 2]);
    world.scope(|scope: &Scope<'_, '_>| {
        let mut requests: [Request<'_>; 2] = [
            scope.issend((0, 1), Buffer::from(&b"ab"[..]))?,
            scope.irecv((0, 1), BufferMut::from(&mut borrowed[..]))?,
        ];
        Request::wait_all(&mut requests)?;
        assert_eq!(requests[1].buffer(), Some(&b"ab"[..]));
        assert_eq!(Request::wait_any(&mut requests)?, None);
        Ok::<(), Error>(())
    })?;
    assert_eq!(&borrowed, b"ab");

    let owned = world.owned();
    let mut unmatched = owned.irecv((0, 9), vec![0; 1])?;
    assert!(unmatched.test()?.is_none() && unmatched.check()?.is_none());
    assert_eq!(unmatched.buffer(), None);
    assert_eq!(parts(owned.isend((0, 2), b"cd".to_vec())?.wait()?), (0, 2, 2));
    let mut requests = [unmatched, owned.irecv_claimed(world.claim((0, 2))?, vec![0; 8])?];
    assert_eq!(Request::wait_any(&mut requests)?, Some(1));
    let [mut unmatched, claimed] = requests;
    assert_eq!(claimed.into_vec()?.1, b"cd");
    unmatched.cancel();
    assert_fails!(unmatched.wait(), Error::Cancelled);
    Ok(())
}

pub fn items(config: &Config) -> Result<()> {
    let world = alone(config)?;
    let (numbers, mut one, mut two) = (world.typed::<u16>(), 0, [0; 2]);
    numbers.try_send((0, 1), &7)?;
    (2..4).try_for_each(|tag| numbers.send((0, tag), &[8, 9][..]))?;
    assert_eq!((numbers.recv((0, 1), &mut one)?.len, one), (1, 7));
    assert_eq!((numbers.recv_claimed(world.claim((0, 2))?, &mut two)?.len, two), (2, [8, 9]));
    let message = world.claim((0, 3))?;
    assert_eq!(message.status().len, 4);
    assert_eq!(numbers.irecv_claimed(message, vec![0; 5])?.into_vec()?.1, [8, 9]);

    world.send((0, 4), b"odd")?;
    assert_fails!(numbers.recv_vec((0, 4)), Error::PartialItem { len: 3, size: 2, .. });
    assert_eq!(world.recv_vec((0, 4))?.1, b"odd");
    world.close()
}

pub fn sources_and_sinks(config: &Config) -> Result<()> {
    const LONG: usize = 100_000;
    let (world, mut head, mut rest, mut taken) = (alone(config)?, [0; 2], [0; 3], Vec::new());
    {
        let (outgoing, mut incoming) = ([&b"abc"[..], b"de"], [&mut head[..], &mut rest[..]]);
        let (mut gather, mut scatter) = (Source::slices(&outgoing), Sink::slices(&mut incoming));
        let mut pack = Source::new(LONG, |offset, to: &mut [u8]| {
            to.iter_mut().zip(offset..).for_each(|(byte, at)| *byte = at as u8);
        });
        let mut unpack = Sink::new(LONG, |offset, from: &[u8]| {
            assert_eq!(offset, taken.len());
            taken.extend_from_slice(from);
        });
        world.scope(|scope| {
            Request::wait_all(&mut [
                scope.isend((0, 1), &mut gather)?,
                scope.isend((0, 2), &mut pack)?,
                scope.irecv((0, 1), &mut scatter)?,
                scope.irecv((0, 2), &mut unpack)?,
            ])
        })?;
    }
    assert_eq!((&head, &rest), (b"ab", b"cde"));
    assert!(taken.into_iter().eq((0..LONG).map(|at| at as u8)));
    world.close()
}

/// A runtime's own words for its contexts and calls.
struct Channels;

impl Labels for Channels {
    fn label(&self, context: u32, _tag: Option<u32>, peer: Option<usize>) -> Option<Label> {
        let mut label = Label::default();
        (label.context, label.peer) = (format!("channel {context}"), peer);
        Some(label)
    }

    fn describe(&self, operations: &[Blocked], call: &mut Call) {
        call.text = format!("take({})", operations[0].len);
    }
}

/// A rank that waits for itself is deadlocked, and is told so in its runtime's words.
pub fn reports(config: &Config) -> Result<()> {
    let world = alone(config)?;
    world.set_labels(Channels)?;
    world.send(Address::new(0, 7).context(2), b"")?;
    let Err(Error::Deadlock(deadlock)) = world.recv((0, 7), &mut [0; 3]) else {
        panic!("there is no deadlock");
    };
    let [Blocked { rank, reason, peer, context, tag, len, .. }] = deadlock.ranks[..] else {
        panic!("{deadlock}");
    };
    assert_eq!((rank, reason, peer), (0, Reason::Receive, Some(0)));
    assert_eq!((context, tag, len), (0, Some(7), 3));
    let report = deadlock.to_string();
    assert!(report.contains("take(3)") && report.contains("channel 2"), "{report}");

    shmfifo::name_settings("--fifo-");
    let long = world.send((0, 8), &[0; 100_000]);
    assert_fails!(long, Error::Deadlock(why) if why.to_string().contains("--fifo-eager_limit"));
    Ok(())
}
