//! The hot paths of both layers, for `check` to count under callgrind.
//!
//! Both ranks are in one thread and neither ever waits, so the counts repeat.

use std::hint::black_box;

use shmfifo::message::Request;
use shmfifo::{Config, Result, Segment, fragment, message};

const SIZES: [usize; 2] = [8, 64];
/// Few enough messages to fit in a lane.
const WINDOW: usize = 16;
/// Windows that open the lane and grow the tables, and are not counted.
const WARM_UP: usize = 64;
const COUNTED: usize = 32;

/// Callgrind knows this function by name, and writes one count for each call.
#[unsafe(no_mangle)]
#[inline(never)]
fn counted(work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    black_box(black_box(work)())
}

/// Moves windows of messages, and prints what each call of `counted` was for.
fn exchange(
    path: &str,
    (messages, size): (usize, usize),
    mut send: impl FnMut(&[u8]) -> Result<()>,
    mut receive: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<()> {
    for window in 0..WARM_UP + COUNTED {
        let (outgoing, mut incoming) =
            (vec![window as u8; messages * size], vec![!0; messages * size]);
        if window < WARM_UP {
            send(&outgoing)?;
            receive(&mut incoming)?;
        } else {
            counted(&mut || send(&outgoing))?;
            counted(&mut || receive(&mut incoming))?;
            println!("{path}-send-{size} {messages}\n{path}-receive-{size} {messages}");
        }
        assert_eq!(incoming, outgoing);
    }
    Ok(())
}

fn fragments(size: usize, config: &Config) -> Result<()> {
    let segment = Segment::create_unnamed(2, config)?;
    let mut sender = fragment::Endpoint::attach(&segment, 0, config)?;
    let mut receiver = fragment::Endpoint::attach(&segment, 1, config)?;
    exchange(
        "fragment",
        (WINDOW, size),
        |window| window.chunks_exact(size).try_for_each(|bytes| sender.try_send(1, 0, bytes)),
        |window| {
            let mut buffers = window.chunks_exact_mut(size);
            while buffers.len() > 0 {
                receiver.poll(|_, got| got.copy_to(buffers.next().expect("one was sent")))?;
            }
            Ok(())
        },
    )
}

fn messages(size: usize, config: &Config) -> Result<()> {
    let segment = Segment::create_unnamed(2, config)?;
    let attach = |rank| message::Endpoint::attach(&segment, rank, config);
    // Each waits for the other to attach.
    let (sender, receiver) = std::thread::scope(|scope| {
        let receiver = scope.spawn(|| attach(1));
        Result::<_>::Ok((attach(0)?, receiver.join().expect("attaching does not panic")?))
    })?;
    // One at a time, as in a ping-pong, and then a stream that is ahead of its receiver.
    for (path, messages) in [("message-blocking", 1), ("message-blocking-stream", WINDOW)] {
        exchange(
            path,
            (messages, size),
            |window| window.chunks_exact(size).try_for_each(|bytes| sender.send((1, 1), bytes)),
            |window| {
                window.chunks_exact_mut(size).try_for_each(|b| receiver.recv((0, 1), b).map(drop))
            },
        )?;
    }
    exchange(
        "message-nonblocking",
        (WINDOW, size),
        |window| {
            sender.scope(|scope| {
                let mut requests = Vec::with_capacity(WINDOW);
                for bytes in window.chunks_exact(size) {
                    requests.push(scope.isend((1, 1), bytes)?);
                }
                Request::wait_all(&mut requests)
            })
        },
        |window| {
            receiver.scope(|scope| {
                let mut requests = Vec::with_capacity(WINDOW);
                for buffer in window.chunks_exact_mut(size) {
                    requests.push(scope.irecv((0, 1), buffer)?);
                }
                Request::wait_all(&mut requests)
            })
        },
    )
}

fn main() -> Result<()> {
    for size in SIZES.map(black_box) {
        fragments(size, &Config::new())?;
        messages(size, &Config::new())?;
    }
    Ok(())
}
