//! What a job would cost, worked out without creating or removing anything.

use std::path::PathBuf;

use nix::sys::statvfs::statvfs;

use crate::config::{BudgetPolicy, Config, FRAGMENT_SIZES};
use crate::error::{Error, Result};
use crate::segment::layout::Layout;
use crate::segment::plan;

/// Bounds on the tables that an endpoint keeps however idle it is.
const TABLES: u64 = 256 << 10;
const TABLES_FOR_A_PEER: u64 = 2 << 10;
const TABLES_FOR_A_FRAGMENT: u64 = 32;
const TABLES_FOR_A_PENDING_SEND: u64 = 64;

/// The sizes of a job's file, and the most private memory that the transport takes in each rank.
///
/// ```
/// use shmfifo::inspect::Plan;
/// use shmfifo::{Config, Segment};
///
/// let config = Config::new().free_list_limit(64).pool_size(1 << 20);
/// let plan = Plan::new(4, &config, None)?;
/// assert_eq!(plan.file, Segment::create_unnamed(4, &config)?.file_size());
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The setting of this name, given or chosen.
    pub free_list_limit: usize,
    /// The setting of this name, given or chosen.
    pub pool_size: usize,
    /// The setting of this name, given or chosen.
    pub fragment_size: usize,
    /// The fragments in each pool.
    pub fragments: u64,
    /// The bytes of the file: its header, and a board, a FIFO and a pool for each rank.
    pub file: u64,
    /// The bytes of the header.
    pub header: u64,
    /// The bytes of one board, with the heads of its rank's cells.
    pub board: u64,
    /// The bytes of one FIFO.
    pub fifo: u64,
    /// The bytes of one pool, with its rank's arena for collectives.
    pub pool: u64,
    /// The most that a rank allocates for its tables, and for messages that travel in pieces.
    pub tables: u64,
    /// The most that it keeps for the unexpected messages of a safe program.
    pub budget: u64,
    /// The most that it lends beyond that to an unsafe one. Under any policy, each message that a
    /// probe has found at a parked sender may also borrow 256 bytes until it is received.
    pub loan_ceiling: u64,
    /// The most that it allocates for each request that the program has not finished.
    pub request: u64,
}

impl Plan {
    /// The plan for a file system with so many bytes `free`, or with no limit.
    ///
    /// Defaults shrink as they do when a segment is created, and even so the file may not fit.
    pub fn new(ranks: usize, config: &Config, free: Option<u64>) -> Result<Self> {
        let (limit, pool_size) = plan::sizes(ranks, config, free.unwrap_or(u64::MAX))?;
        let layout = Layout::new(ranks, limit, config.fragment_size, pool_size);
        let [header, board, fifo, pool] = layout.part_lens();
        let fragments = layout.fragments() as u64;
        let for_a_peer = TABLES_FOR_A_PEER + 2 * config.fragment_size as u64;
        let lends = config.budget_policy != BudgetPolicy::Error;
        Ok(Self {
            free_list_limit: limit,
            pool_size,
            fragment_size: config.fragment_size,
            fragments,
            file: layout.file_len(),
            header,
            board,
            fifo,
            pool,
            tables: TABLES
                + ranks as u64 * for_a_peer
                + fragments * TABLES_FOR_A_FRAGMENT
                + config.pending_limit as u64 * TABLES_FOR_A_PENDING_SEND,
            budget: config.budget as u64,
            loan_ceiling: if lends { config.loan_ceiling as u64 } else { 0 },
            request: 384,
        })
    }

    /// Halves the larger of the FIFOs and the pools until the file has at most `bytes`, then
    /// gives the lanes back what slots still fit.
    pub fn fit(ranks: usize, config: &Config, bytes: u64) -> Result<Self> {
        let least_fragment = *FRAGMENT_SIZES.start();
        let resized = |limit, pool: usize| {
            let config = config.clone().fragment_size(config.fragment_size.min(pool));
            Self::new(ranks, &config.free_list_limit(limit).pool_size(pool), None)
        };
        let mut plan = Self::new(ranks, config, None)?;
        let full_limit = plan.free_list_limit;
        while plan.file > bytes {
            let (mut limit, mut pool) = (plan.free_list_limit, plan.pool_size);
            if pool > least_fragment && (plan.pool >= plan.fifo || limit == 1) {
                pool = (pool / 2).max(least_fragment);
            } else if limit > 1 {
                limit /= 2;
            } else {
                let least = plan.file;
                let why = format!(
                    "{ranks} ranks cannot fit in {bytes} bytes: they take at least {least}"
                );
                return Err(Error::Argument { why });
            }
            plan = resized(limit, pool)?;
        }
        while plan.free_list_limit < full_limit
            && let longer = resized(plan.free_list_limit + 1, plan.pool_size)?
            && longer.file <= bytes
        {
            plan = longer;
        }
        Ok(plan)
    }

    /// The directory where segments live, and the bytes free there if it has a limit.
    pub fn space(config: &Config) -> Result<(PathBuf, Option<u64>)> {
        let space = statvfs(&config.dir).map_err(|errno| config.unusable_dir("look at", errno))?;
        #[allow(clippy::unnecessary_cast, reason = "these are narrower on 32-bit targets")]
        let free = space.blocks_available() as u64 * space.fragment_size() as u64;
        Ok((config.dir.clone(), (space.blocks() > 0).then_some(free)))
    }

    /// The memory limit of this process's cgroup, against which a segment's pages count, if it has one.
    pub fn cgroup_memory() -> Option<u64> {
        crate::config::cgroup_memory()
    }
}
