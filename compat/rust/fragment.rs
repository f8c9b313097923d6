//! The fragment layer.

use shmfifo::fragment::{Delivery, Endpoint, Outbox, Rejected, Reservation, Sent, Usage};
use shmfifo::{Config, Error, Result, Segment};

use crate::{PATIENCE, assert_fails, assert_is_open};

fn nothing_arrives<B>(_: &mut Outbox<B>, delivery: Delivery<'_>) {
    panic!("{delivery:?} was never sent");
}

fn fill(mut room: Reservation<'_>, tag: u8) -> Result<()> {
    assert_eq!(room.write(|bytes| bytes.len()), 8);
    room.write(|bytes| bytes[..2].copy_from_slice(b"ab"));
    room.commit(tag, 2)
}

/// Receives what the four kinds of send, with tags 1 to 4, have put in the lane from `source`.
fn receive_four(endpoint: &mut Endpoint, source: usize) -> Result<()> {
    let mut tags = Vec::new();
    while tags.len() < 4 {
        endpoint.wait(Some(PATIENCE), |_, delivery| {
            let mut copy = [0; 2];
            delivery.copy_to(&mut copy);
            assert_eq!((delivery.source, delivery.bytes, &copy), (source, &b"ab"[..], b"ab"));
            tags.push(delivery.tag);
        })?;
    }
    assert_eq!(tags, [1, 2, 3, 4]);
    Ok(())
}

pub fn sends(config: &Config) -> Result<()> {
    let segment = Segment::create_unnamed(2, config)?;
    let mut zero = Endpoint::attach(&segment, 0, config)?;
    let mut one = Endpoint::attach(&segment, 1, config)?;
    assert_eq!((one.rank(), one.ranks(), one.fragment_size()), (1, 2, 1024));
    assert_is_open(one.watch()?);
    one.allow_kernel_copy()?;

    zero.try_send(1, 1, b"ab")?;
    zero.try_send_parts(1, 2, b"a", b"b")?;
    assert_eq!(zero.send(1, 3, b"ab".to_vec())?, Sent::Now);
    fill(zero.reserve(1, 8)?, 4)?;
    zero.report_pending(1, 0, 0)?;
    receive_four(&mut one, 0)?;

    zero.send_blocking(1, 0, b"reply", Some(PATIENCE), nothing_arrives)?;
    let moved = one.poll(|outbox, _| {
        outbox.try_send(0, 1, b"ab").unwrap();
        outbox.try_send_parts(0, 2, b"a", b"b").unwrap();
        assert_eq!(outbox.send(0, 3, b"ab".to_vec()).unwrap(), Sent::Now);
        fill(outbox.reserve(0, 8).unwrap(), 4).unwrap();
        assert_fails!(outbox.report_pending(2, 0, 0), Error::NoSuchRank { .. });
    })?;
    assert_eq!(moved, 1);
    receive_four(&mut zero, 1)?;

    assert_fails!(zero.try_send(1, 0, &[0; 1025]), Error::TooLong { len: 1025, max: 1024, .. });
    zero.flush(Some(PATIENCE), nothing_arrives)?;
    zero.close(None, nothing_arrives)?;
    let unread = one.try_send(0, 0, b"late").and_then(|()| one.flush(None, nothing_arrives));
    assert_fails!(unread, Error::PeerClosed { rank: 0, .. });
    Ok(())
}

pub fn congestion(config: &Config) -> Result<()> {
    let (segment, config) = (Segment::create_unnamed(1, config)?, config.clone().pending_limit(1));
    let mut endpoint = Endpoint::<&[u8]>::attach_with_buffers(&segment, 0, &config)?;
    endpoint.try_send(0, 0, &[0; 1024])?;
    (0..3).try_for_each(|_| endpoint.try_send(0, 0, b""))?;
    assert_fails!(endpoint.try_send(0, 0, b""), Error::Full { rank: 0, .. });
    assert_eq!(endpoint.send(0, 0, b"queued")?, Sent::Pending);
    let Rejected { error, buffer, .. } = endpoint.send(0, 0, b"refused").unwrap_err();
    assert!(matches!(error, Error::PendingFull { rank: 0, limit: 1, .. }) && buffer == b"refused");

    let mut received = 0;
    endpoint.flush(Some(PATIENCE), |_, _| received += 1)?;
    let Usage { fragments, fragments_held, most_fragments_held, pending, most_pending, .. } =
        endpoint.usage();
    assert_eq!((received, fragments, fragments_held, most_fragments_held), (5, 3, 0, 1));
    assert_eq!((pending, most_pending), (0, 1));
    Ok(())
}
