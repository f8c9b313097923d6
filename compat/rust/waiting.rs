//! The other ways to wait: with a deadline, as a future, for a completion, and with a callback.

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use shmfifo::message::{Progress, SharedEndpoint, within};
use shmfifo::{Config, Error, Result, Segment};

use crate::assert_fails;
use crate::message::alone;

pub fn deadlines(config: &Config) -> Result<()> {
    const MOMENT: Duration = Duration::from_millis(10);
    let world = alone(config)?;
    assert_fails!(within(MOMENT, || world.recv_vec((0, 7))), Error::Timeout { .. });
    assert_fails!(within(MOMENT, || world.probe((0, 7))), Error::Timeout { .. });
    assert_fails!(within(MOMENT, || world.ssend((0, 7), b"never")), Error::Timeout { .. });

    // The request outlives its timeout, and the send that timed out sent nothing.
    let mut request = world.owned().irecv((0, 7), vec![0; 8])?;
    assert_fails!(within(MOMENT, || request.wait()), Error::Timeout { after: MOMENT, .. });
    within(MOMENT, || world.send((0, 7), b"late"))?;
    assert_eq!(request.into_vec()?.1, b"late");
    world.close()
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The least executor. It asks for `Send`, as those with several threads do.
fn block_on<F: Future + Send>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// A task on one thread answers a call from a task on another.
pub fn futures(config: &Config) -> Result<()> {
    let world = SharedEndpoint::attach_shared(&Segment::create_unnamed(1, config)?, 0, config)?;
    let numbers = world.typed::<u64>();
    let mut answer = numbers.irecv((0, 2), vec![0; 4])?;
    assert!(pin!(&mut answer).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let serve = async {
        let (call, terms) = numbers.irecv((0, 1), vec![0; 16])?.await?;
        numbers.isend((call.rank, 2), vec![terms.iter().sum()])?.await
    };
    let call = async {
        numbers.isend((0, 1), vec![3, 4])?.await?;
        answer.await
    };
    let (status, sum) = thread::scope(|threads| {
        threads.spawn(|| block_on(serve).unwrap());
        block_on(call)
    })?;
    assert_eq!((status.len, sum), (1, vec![7]));
    world.close()
}

pub fn completions(config: &Config) -> Result<()> {
    let (world, mut receives) = (alone(config)?, Vec::new());
    for tag in 0..3 {
        receives.push(world.owned().irecv((0, tag), vec![0; 8])?);
        receives[tag as usize].notify(100 + u64::from(tag))?;
    }
    assert_eq!(world.test_completion()?, None);
    world.send((0, 2), b"two")?;
    assert_eq!(world.wait_completion()?, Some(102));
    world.send((0, 0), b"zero")?;
    assert_eq!(world.test_completion()?, Some(100));
    world.ssend((0, 1), b"")?;
    assert_eq!(world.check_completion()?, Some(101));
    assert_eq!(world.wait_completion()?, None);
    for (receive, len) in receives.iter_mut().zip([4, 0, 3]) {
        assert_eq!(receive.check()?.map(|status| status.len), Some(len));
    }
    Ok(())
}

pub fn callbacks(config: &Config) -> Result<()> {
    let world = alone(config)?;
    let mut answers = vec![Progress::Done, Progress::Idle, Progress::Moved];
    world.wait_with(|_before_nap: bool| answers.pop().unwrap())?;
    assert_eq!(answers, []);
    let _unmatched = world.owned().irecv((0, 7), Vec::new())?;
    assert_fails!(world.wait_with(|_| Progress::Blocked), Error::Deadlock(_));

    let world = alone(config)?;
    world.set_progress(|_| Progress::Done)?;
    assert_fails!(world.recv((0, 7), &mut []), Error::Interrupted);
    world.close()
}
