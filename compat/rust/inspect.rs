//! Plans and snapshots.

use shmfifo::inspect::{Job, Plan, Snapshot, State};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, Result, Segment};

use crate::assert_fails;

pub fn plans(config: &Config) -> Result<()> {
    let plan = Plan::new(2, &config.clone().budget(5000).loan_ceiling(6000), None)?;
    assert_eq!((plan.free_list_limit, plan.pool_size, plan.fragment_size), (4, 4096, 1024));
    assert_eq!((plan.fragments, plan.budget, plan.loan_ceiling), (3, 5000, 6000));
    assert_eq!(plan.file, Segment::create_unnamed(2, config)?.file_size());
    assert_eq!(plan.file, plan.header + 2 * (plan.board + plan.fifo + plan.pool));
    assert!(plan.tables > 0 && plan.request > 0);
    assert!(Plan::fit(2, &Config::new(), 1 << 20)?.file <= 1 << 20);
    let (dir, _free): (_, Option<u64>) = Plan::space(config)?;
    assert_eq!(Some(dir.into_os_string()), std::env::var_os("SHMFIFO_DIR"));
    Ok(())
}

pub fn snapshots(config: &Config) -> Result<()> {
    let segment = Segment::create("inspected", 1, &config.clone().keep(true))?;
    let world = Endpoint::attach(&segment, 0, config)?;
    world.send((0, 7), b"unread")?;

    assert!(!Job::running()?.is_empty());
    let mut jobs = Job::of_process(std::process::id())?;
    assert_eq!(jobs.len(), 1);
    jobs.extend([Job::of(&segment)?, Job::open(segment.path().unwrap())?]);
    for job in jobs {
        let snapshot = job.snapshot()?;
        assert_eq!((snapshot.version, snapshot.segment.bytes), (1, segment.file_size()));
        let rank = &snapshot.ranks[0];
        assert_eq!((rank.state, rank.pid), (State::Running, Some(std::process::id())));
        assert_eq!(snapshot.pairs[0].unread_entries, 1);
        assert_eq!(Snapshot::from_json(snapshot.to_json().as_bytes())?, snapshot);
    }
    assert_fails!(Snapshot::from_json(b"[]"), Error::BadSnapshot { .. });
    world.close()
}
