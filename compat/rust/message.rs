//! The message layer.

use shmfifo::message::{
    Accounts, Address, Blocked, Buffer, BufferMut, Endpoint, Level, Message, Pattern, PeerAccounts,
    Reason, Request, Scope, SharedEndpoint, Status, Threading,
};
use shmfifo::{Config, Error, Result, Segment};

use crate::{assert_fails, assert_is_open};

fn parts(status: Status) -> (usize, u32, usize) {
    (status.rank, status.tag, status.len)
}

fn alone(config: &Config) -> Result<Endpoint> {
    Endpoint::attach(&Segment::create_unnamed(1, config)?, 0, config)
}

/// The part of one launched rank.
pub fn join(how: &str) -> Result<()> {
    match how {
        "join" => ring(Endpoint::join()?),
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

pub fn deadlock(config: &Config) -> Result<()> {
    let Err(Error::Deadlock(deadlock)) = alone(config)?.recv((0, 7), &mut [0; 3]) else {
        panic!("a rank that waits for itself is deadlocked");
    };
    let [Blocked { rank, reason, peer, context, tag, len, .. }] = deadlock.ranks[..] else {
        panic!("{deadlock}");
    };
    assert_eq!((rank, reason, peer), (0, Reason::Receive, Some(0)));
    assert_eq!((context, tag, len), (0, Some(7), 3));
    Ok(())
}
