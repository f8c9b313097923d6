//! The hot paths of both layers, for `check` to count under callgrind.
//!
//! Both ranks are in one thread and neither ever waits, so the counts repeat.

use std::hint::black_box;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use shmfifo::message::{Pattern, Request};
use shmfifo::{Config, Result, Segment, fragment, message};

const SIZES: [usize; 2] = [8, 64];
/// Few enough messages to fit in a lane.
const WINDOW: usize = 16;
/// Windows that open the lane and grow the tables, and are not counted.
const WARM_UP: usize = 64;
const COUNTED: usize = 32;
/// Calls that find nothing, in one window. With fewer, work on a timer would show in the counts.
const VAIN_CALLS: usize = 128;
/// How many unrelated receives make a crowd.
const CROWD: u32 = 1000;
/// No message is sent with this tag, or any above it.
const UNUSED_TAG: u32 = 100;

/// What else a receiver has under way while its calls are counted.
#[derive(Clone, Copy, PartialEq)]
enum Beside {
    Nothing,
    /// A receive from any source, with another tag.
    Wildcard,
    /// Many receives with other tags.
    Crowd,
    /// A request that has ended, and that nobody has collected.
    Uncollected,
}

impl Beside {
    /// The end of a row's name. `check` compares such a row with the one that lacks it.
    fn suffix(self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Wildcard => "+wildcard",
            Self::Crowd => "+crowd",
            Self::Uncollected => "+uncollected",
        }
    }

    /// Starts the receiver's other requests, which last as long as the result is kept.
    fn start<'a>(
        self,
        sender: &message::Endpoint,
        receiver: &'a message::Endpoint,
    ) -> Result<Vec<Request<'a>>> {
        let post = |from: Pattern| receiver.owned().irecv(from, vec![0; 8]);
        match self {
            Self::Nothing => Ok(Vec::new()),
            Self::Wildcard => Ok(vec![post(Pattern::ANY.tag(UNUSED_TAG))?]),
            Self::Crowd => (0..CROWD).map(|n| post((0, UNUSED_TAG + n).into())).collect(),
            Self::Uncollected => {
                let send = receiver.owned().issend((0, 2), vec![0; 8])?;
                let _receive = sender.owned().irecv((1, 2), vec![0; 8])?;
                while receiver.peer_accounts(0)?.send_buffers.now > 0 {
                    sender.progress().and(receiver.progress())?;
                }
                while sender.progress()? {}
                Ok(vec![send])
            }
        }
    }
}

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
    beside: Beside,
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
            if beside == Beside::Nothing {
                counted(&mut || send(&outgoing))?;
                println!("{path}-send-{size} {messages}");
            } else {
                send(&outgoing)?;
            }
            counted(&mut || receive(&mut incoming))?;
            println!("{path}-receive-{size}{} {messages}", beside.suffix());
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
        Beside::Nothing,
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

/// Ranks 0 and 1 of a new segment.
fn pair(config: &Config) -> Result<(message::Endpoint, message::Endpoint)> {
    let segment = Segment::create_unnamed(2, config)?;
    let attach = |rank| message::Endpoint::attach(&segment, rank, config);
    // Each waits for the other to attach.
    std::thread::scope(|scope| {
        let receiver = scope.spawn(|| attach(1));
        Ok((attach(0)?, receiver.join().expect("attaching does not panic")?))
    })
}

fn messages(size: usize, beside: Beside, config: &Config) -> Result<()> {
    let (sender, receiver) = pair(config)?;
    let _others = beside.start(&sender, &receiver)?;
    // One at a time, as in a ping-pong, and then a stream that is ahead of its receiver.
    for (path, messages) in [("message-blocking", 1), ("message-blocking-stream", WINDOW)] {
        exchange(
            path,
            (messages, size),
            beside,
            |window| window.chunks_exact(size).try_for_each(|bytes| sender.send((1, 1), bytes)),
            |window| {
                window.chunks_exact_mut(size).try_for_each(|b| receiver.recv((0, 1), b).map(drop))
            },
        )?;
    }
    // This fills malloc's cache for the vectors below, whose cost would else depend on the heap's past.
    drop(black_box([(); 8].map(|()| Vec::<Request<'_>>::with_capacity(WINDOW))));
    exchange(
        "message-nonblocking",
        (WINDOW, size),
        beside,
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

/// The same paths for messages that are one item of type `I`.
fn typed<I: Pod>(config: &Config) -> Result<()> {
    let (sender, receiver) = pair(config)?;
    let (out, into) = (sender.typed::<I>(), receiver.typed::<I>());
    for (path, messages) in [("typed-blocking", 1), ("typed-blocking-stream", WINDOW)] {
        exchange(
            path,
            (messages, size_of::<I>()),
            Beside::Nothing,
            |window| cast_slice(window).iter().try_for_each(|item: &I| out.send((1, 1), item)),
            |window| {
                let mut items = cast_slice_mut(window).iter_mut();
                items.try_for_each(|item: &mut I| into.recv((0, 1), item).map(drop))
            },
        )?;
    }
    drop(black_box([(); 8].map(|()| Vec::<Request<'_>>::with_capacity(WINDOW))));
    exchange(
        "typed-nonblocking",
        (WINDOW, size_of::<I>()),
        Beside::Nothing,
        |window| {
            sender.scope(|scope| {
                let mut requests = Vec::with_capacity(WINDOW);
                for item in cast_slice::<_, I>(window) {
                    requests.push(scope.typed::<I>().isend((1, 1), item)?);
                }
                Request::wait_all(&mut requests)
            })
        },
        |window| {
            receiver.scope(|scope| {
                let mut requests = Vec::with_capacity(WINDOW);
                for item in cast_slice_mut::<_, I>(window) {
                    requests.push(scope.typed::<I>().irecv((0, 1), item)?);
                }
                Request::wait_all(&mut requests)
            })
        },
    )
}

/// Repeats a call that must find nothing, and prints what each call of `counted` was for.
fn in_vain(path: &str, mut finds: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut window = || (0..VAIN_CALLS).try_for_each(|_| finds().map(|found| assert!(!found)));
    for _ in 0..COUNTED {
        // After a pause, as for writing the last count, polls look at the clock more often for a while.
        (0..2).try_for_each(|_| window())?;
        counted(&mut window)?;
        println!("{path} {VAIN_CALLS}");
    }
    Ok(())
}

fn polls(config: &Config) -> Result<()> {
    let (_sender, receiver) = pair(config)?;
    in_vain("message-progress-empty", || receiver.progress())?;
    in_vain("message-probe-vain", || Ok(receiver.try_probe((0, UNUSED_TAG))?.is_some()))?;
    let mut receive = receiver.owned().irecv((0, UNUSED_TAG), vec![0; 8])?;
    in_vain("message-test-vain", || Ok(receive.test()?.is_some()))
}

fn watches(beside: Beside, config: &Config) -> Result<()> {
    let (sender, receiver) = pair(config)?;
    let _others = beside.start(&sender, &receiver)?;
    in_vain(&format!("message-watch{}", beside.suffix()), || receiver.watch().map(|_| false))
}

fn main() -> Result<()> {
    for size in SIZES.map(black_box) {
        fragments(size, &Config::new())?;
        messages(size, Beside::Nothing, &Config::new())?;
    }
    typed::<f64>(&Config::new())?;
    typed::<[f64; 8]>(&Config::new())?;
    for beside in [Beside::Wildcard, Beside::Crowd, Beside::Uncollected] {
        messages(black_box(8), beside, &Config::new())?;
    }
    polls(&Config::new())?;
    watches(Beside::Nothing, &Config::new())?;
    watches(Beside::Crowd, &Config::new())
}
