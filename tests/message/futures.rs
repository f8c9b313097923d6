//! Requests are futures: on any executor, many at once, and safe to drop.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use shmfifo::message::{Endpoint, Request, SharedEndpoint};
use shmfifo::{Config, Error, Segment};
use tokio::task::JoinSet;

use crate::common::{Job, rank};
use crate::reference::configs;
use crate::support::{LARGE, eventually, local, payload, start};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The simplest executor.
fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(std::thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

/// A task that only counts how often it is woken.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Starts a receive from rank 1, and polls it once.
fn pending(world: &Endpoint, tag: u32) -> (Request<'_>, Arc<Wakes>) {
    let (mut request, wakes) = (world.owned().irecv((1, tag), vec![0; 8]).unwrap(), Arc::default());
    let waker = Waker::from(Arc::<Wakes>::clone(&wakes));
    assert!(Pin::new(&mut request).poll(&mut Context::from_waker(&waker)).is_pending());
    (request, wakes)
}

/// Runs `body` under the watchdog, with ranks 0 and 1.
fn with_both(body: impl FnOnce(&Endpoint, &Endpoint)) {
    Job::new(1, &Config::new()).run_without_segment(|_| {
        let [world, other] = local(&Config::new());
        body(&world, &other);
    });
}

#[test]
fn a_bare_executor_moves_messages_of_every_size() {
    for config in configs() {
        Job::new(2, &config).run_world(|world| {
            let peer = 1 - world.rank();
            block_on(async {
                for (n, len) in [0, 8, 2500, 60_000, LARGE].repeat(20).into_iter().enumerate() {
                    let mut receive = world.owned().irecv((peer, 7), vec![0; LARGE]).unwrap();
                    assert!(start(world, (peer, 7), n, len).await.unwrap().1 == payload(n, len));
                    assert!((&mut receive).await.unwrap().1 == payload(n, len));
                    assert_eq!(receive.wait().unwrap().len, len);
                }
            });
        });
    }
}

#[test]
fn a_thousand_tasks_on_several_threads_each_get_their_own_messages() {
    let len = |tag: u32| if tag.is_multiple_of(100) { LARGE } else { 8 + tag as usize };
    let converse = move |world: Arc<SharedEndpoint>, tag: u32| async move {
        let (peer, owned) = ((1 - world.rank(), tag), world.owned());
        for turn in 0..4 {
            let bytes = payload(tag as usize + turn, len(tag));
            if turn % 2 == world.rank() {
                owned.isend(peer, bytes).unwrap().await.unwrap();
            } else {
                assert!(owned.irecv(peer, vec![0; len(tag)]).unwrap().await.unwrap().1 == bytes);
            }
        }
    };
    for config in configs() {
        Job::new(2, &config).run(|segment, rank| {
            let world = Arc::new(SharedEndpoint::attach_shared(segment, rank, &config).unwrap());
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build();
            runtime.unwrap().block_on(async {
                let tasks = (0..1000).map(|tag| converse(Arc::clone(&world), tag));
                assert_eq!(JoinSet::from_iter(tasks).join_all().await.len(), 1000);
            });
            Arc::into_inner(world).unwrap().close().unwrap();
        });
    }
}

#[test]
fn tasks_that_have_lost_interest_do_not_strand_the_one_that_has_not() {
    with_both(|world, other| {
        let _ignored = Vec::from_iter((1..=100).map(|tag| pending(world, tag)));
        drop(Vec::from_iter((101..=200).map(|tag| pending(world, tag))));
        let (request, wakes) = pending(world, 0);
        other.send((0, 0), b"last").unwrap();
        assert!(eventually(|| wakes.0.load(Relaxed) > 0));
        assert_eq!(block_on(request).unwrap().1, b"last");
    });
}

#[test]
fn a_dropped_future_leaves_its_message_and_lets_go_of_its_task() {
    with_both(|world, other| {
        let (request, wakes) = pending(world, 7);
        drop(request);
        assert!(eventually(|| Arc::strong_count(&wakes) == 1));
        other.send((0, 7), b"kept").unwrap();
        assert_eq!(world.recv_vec((1, 7)).unwrap().1, b"kept");
    });
}

#[test]
fn a_watch_of_the_descriptor_and_a_task_do_not_take_each_others_news() {
    with_both(|world, other| {
        // The first task makes a watch of its own, which must pass the news on before it returns.
        let descriptor = world.watch().unwrap();
        other.send((0, 2), b"loop").unwrap();
        let _task = pending(world, 3);
        let mut descriptors = [PollFd::new(descriptor, PollFlags::POLLIN)];
        assert_eq!(poll(&mut descriptors, PollTimeout::ZERO), Ok(1));
        assert_eq!(world.recv_vec((1, 2)).unwrap().1, b"loop");

        let (request, wakes) = pending(world, 1);
        other.send((0, 1), b"task").unwrap();
        world.watch().unwrap();
        assert!(eventually(|| wakes.0.load(Relaxed) > 0));
        assert_eq!(block_on(request).unwrap().1, b"task");
    });
}

#[test]
fn awaiting_a_request_withdraws_its_word_and_notifying_brings_it_back() {
    with_both(|world, other| {
        let (mut request, _) = pending(world, 1);
        request.notify(11).unwrap();
        assert!(Pin::new(&mut request).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(world.wait_completion().unwrap(), None);
        request.notify(12).unwrap();
        other.send((0, 1), b"word").unwrap();
        assert_eq!(world.wait_completion().unwrap(), Some(12));
        assert_eq!(block_on(request).unwrap().1, b"word");
    });
}

#[test]
fn a_death_ends_the_futures_that_need_that_rank() {
    Job::new(2, &Config::new()).killed(1).run_world(|world| {
        if world.rank() == 1 {
            rank::fetch("pending");
            rank::die();
        }
        let (receive, send) = (pending(world, 7).0, start(world, (1, 7), 0, LARGE));
        rank::post("pending", 1);
        assert_fails!(block_on(receive), Error::PeerDied { rank: 1, .. });
        assert_fails!(block_on(send), Error::PeerDied { rank: 1, .. });
    });
}

/// A task that owns its endpoint, and says when it has let go of it.
struct Owner(Option<Arc<SharedEndpoint>>, mpsc::Sender<()>);

impl Wake for Owner {
    fn wake(self: Arc<Self>) {}
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0 = None;
        self.1.send(()).unwrap();
    }
}

#[test]
fn the_last_waker_may_own_the_endpoint() {
    Job::new(1, &Config::new()).run(|segment: &Segment, rank| {
        let world = Arc::new(SharedEndpoint::attach_shared(segment, rank, &Config::new()).unwrap());
        let (dropped, has_dropped) = mpsc::channel();
        let waker = Waker::from(Arc::new(Owner(Some(Arc::clone(&world)), dropped)));
        let mut request = world.owned().irecv((0, 7), Vec::new()).unwrap();
        assert!(Pin::new(&mut request).poll(&mut Context::from_waker(&waker)).is_pending());
        std::mem::forget(request);
        drop((waker, world));
        has_dropped.recv_timeout(Duration::from_secs(10)).unwrap();
    });
}

/// A task that panics when it is woken or dropped, after it has parked for a moment.
struct Rogue;

impl Wake for Rogue {
    fn wake(self: Arc<Self>) {
        std::thread::park_timeout(Duration::from_millis(50));
    }
}

impl Drop for Rogue {
    fn drop(&mut self) {
        std::panic::resume_unwind(Box::new(()));
    }
}

#[test]
fn a_waker_that_parks_or_panics_harms_no_other_request() {
    with_both(|world, other| {
        let rogue = |tag| {
            let mut request = world.owned().irecv((1, tag), vec![0; 8]).unwrap();
            let waker = ManuallyDrop::new(Waker::from(Arc::new(Rogue)));
            assert!(Pin::new(&mut request).poll(&mut Context::from_waker(&waker)).is_pending());
            // The endpoint may have let go of its copy already.
            let _ = catch_unwind(|| drop(ManuallyDrop::into_inner(waker)));
            request
        };
        let dropped = rogue(1);
        let _ = catch_unwind(AssertUnwindSafe(|| drop(dropped)));
        other.send((0, 1), b"kept").unwrap();
        assert_eq!(world.recv_vec((1, 1)).unwrap().1, b"kept");

        let _woken = ManuallyDrop::new(rogue(2));
        for tag in 3..6 {
            let (request, wakes) = pending(world, tag);
            std::thread::sleep(Duration::from_millis(30));
            other.send((0, tag), b"next").unwrap();
            assert!(eventually(|| wakes.0.load(Relaxed) > 0));
            assert_eq!(block_on(request).unwrap().1, b"next");
        }
    });
}
