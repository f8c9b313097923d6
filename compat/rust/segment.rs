//! Settings and segments.

use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use shmfifo::fragment::Endpoint;
use shmfifo::{BudgetPolicy, Config, Error, Result, Segment, WaitPolicy, parse_size};

use crate::{PATIENCE, assert_fails};

pub fn settings() -> Result<()> {
    let new = Config::new;
    let same = [
        ("dir", "/somewhere", new().dir("/somewhere")),
        ("free_list_limit", "8", new().free_list_limit(8)),
        ("fragment_size", "2k", new().fragment_size(2048)),
        ("pool_size", "1 MiB", new().pool_size(1 << 20)),
        ("keep", "on", new().keep(true)),
        ("pending_limit", "9", new().pending_limit(9)),
        ("wait", "spin", new().wait(WaitPolicy::Spin)),
        ("wait", "sleep", new().wait(WaitPolicy::Sleep)),
        ("attach_timeout", "3s", new().attach_timeout(Duration::from_secs(3))),
        ("eager_limit", "100", new().eager_limit(100)),
        ("budget", "4k", new().budget(4096)),
        ("budget_policy", "error", new().budget_policy(BudgetPolicy::Error)),
        ("budget_policy", "grow-on-stall", new().budget_policy(BudgetPolicy::GrowOnStall)),
        ("loan_ceiling", "8k", new().loan_ceiling(8192)),
        ("stall_timeout", "2s", new().stall_timeout(Duration::from_secs(2))),
        ("kernel_copy", "off", new().kernel_copy(false)),
        ("leak_warning", "off", new().leak_warning(false)),
        ("other_transports", "on", new().other_transports(true)),
    ];
    for (name, value, built) in same {
        assert_eq!(new().set(name, value)?, built);
        assert_eq!(new().set(name, &built.get(name)?)?, built);
        assert_ne!(built, Config::default());
    }
    assert_eq!(WaitPolicy::default(), WaitPolicy::Adaptive);
    assert_eq!(BudgetPolicy::default(), BudgetPolicy::Grow);
    assert_eq!(parse_size("4k")?, 4096);
    assert_fails!(new().set("budget", "much"), Error::Setting { value, .. } if value == "much");
    Ok(())
}

pub fn files(config: &Config) -> Result<()> {
    let created = Segment::create("job", 3, &config.clone().keep(true))?;
    let path = created.path().expect("it has a name").to_owned();
    assert_eq!(created.file_size(), std::fs::metadata(&path).unwrap().len());
    let opened = [
        Segment::open("job", config)?,
        Segment::open_or_create("job", 3, config)?,
        Segment::from_fd(created.as_fd().try_clone_to_owned().unwrap())?,
    ];
    for segment in opened {
        assert_eq!((segment.ranks(), segment.free_list_limit()), (3, 4));
    }
    assert_fails!(Segment::open_or_create("job", 2, config), Error::BadSegment { .. });

    let attach = |rank| Endpoint::attach(&created, rank, config);
    attach(0)?;
    assert_fails!(attach(0), Error::RankTaken { rank: 0, pid, .. } if *pid == std::process::id());
    assert_fails!(attach(3), Error::NoSuchRank { rank: 3, ranks: 3, .. });
    assert_eq!(created.absent_ranks(), [1, 2]);
    assert_fails!(created.wait_for_ranks(Duration::ZERO), Error::Timeout { .. });
    assert!(created.write_off(1) && !created.write_off(0));
    assert_fails!(attach(1), Error::RankTaken { rank: 1, .. });
    assert_fails!(created.wait_for_ranks(PATIENCE), Error::NeverAttached { rank: 1, .. });

    drop(created);
    assert!(Segment::leftovers(config, false)?.is_empty());
    assert_eq!(Segment::leftovers(config, true)?, [path.as_path()]);
    assert_eq!(Segment::remove_leftovers(config, true)?, [path.as_path()]);
    assert!(!path.exists());
    Ok(())
}

/// Starts this program again as the ranks of a job, each of which joins in its own way.
pub fn launching(config: &Config) -> Result<()> {
    let ways = ["join_with", "join_shared", "from_launcher"];
    let segment = Segment::create_unnamed(ways.len(), config)?;
    let mut children = Vec::new();
    for (rank, how) in ways.into_iter().enumerate() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        children.push(segment.launch(rank, command.arg(how), Command::spawn)?.unwrap());
    }
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    segment.wait_for_ranks(Duration::ZERO)
}
