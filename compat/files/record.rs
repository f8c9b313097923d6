//! Writes the files beside it. Only a build against the release gives files worth keeping.
//!
//! ```sh
//! SHMFIFO_DIR=DIR compat-record jobs    # writes DIR/*.segment
//! SHMFIFO_DIR=DIR compat-record snapshot >DIR/messages.json
//! ```

use std::time::Duration;

use shmfifo::inspect::{Job, Plan};
use shmfifo::message::{Endpoint, Pattern};
use shmfifo::{Config, Result, Segment, fragment};

fn main() -> Result<()> {
    let config = Config::from_env()?.free_list_limit(8).fragment_size(1024).pool_size(1024);
    let config = config.keep(true).kernel_copy(false);
    match std::env::args().nth(1).as_deref() {
        Some("jobs") => fragments(&config).and_then(|()| messages(&config)),
        Some("snapshot") => {
            let job = Job::open(Plan::space(&config)?.0.join("messages.segment"))?;
            let mut snapshot = job.snapshot()?;
            snapshot.segment.path = None;
            println!("{}", snapshot.to_json().trim_end());
            Ok(())
        }
        _ => panic!("the argument must be `jobs` or `snapshot`"),
    }
}

/// Rank 0 sends in one slot, in several and in a fragment, and closes. Rank 1 never attaches.
fn fragments(config: &Config) -> Result<()> {
    let segment = Segment::create("fragments.segment", 2, config)?;
    let mut zero = fragment::Endpoint::attach(&segment, 0, config)?;
    [(1, 8), (2, 200), (3, 1000)]
        .into_iter()
        .try_for_each(|(tag, len)| zero.try_send(1, tag, &vec![tag; len]))
}

/// Rank 0 closes with two messages unread. Rank 1 dies with three more unexpected, and two
/// receives posted.
fn messages(config: &Config) -> Result<()> {
    let segment = Segment::create("messages.segment", 2, config)?;
    let (zero, one) = std::thread::scope(|scope| {
        let zero = scope.spawn(|| Endpoint::attach(&segment, 0, config));
        let one = Endpoint::attach(&segment, 1, config);
        (zero.join().unwrap(), one)
    });
    let (zero, one) = (zero?, one?);
    let _named = one.owned().irecv((0, 9), vec![0; 100])?;
    let mut any = one.owned().irecv(Pattern::ANY.tag(10), vec![0; 50])?;
    (0..3).try_for_each(|_| zero.send((1, 7), b"unexpected"))?;
    // A rank that polls in vain for this long publishes its queues by tag.
    for _ in 0..1000 {
        any.test()?;
        std::thread::sleep(Duration::from_millis(1));
    }
    zero.send((1, 8), b"unread")?;
    zero.send((1, 8), &[8; 900])?;
    zero.close()?;
    std::process::exit(0)
}
