//! What only a machine with several NUMA nodes and Yama can show. `.ci/large-machine` boots one, and
//! runs these tests there as an ordinary user.

mod common;

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use common::{Job, cpus, rank};
use memmap2::MmapOptions;
use nix::libc;
use shmfifo::inspect::Plan;
use shmfifo::message::{Endpoint, Operator};
use shmfifo::{Config, Segment, fragment};

const RANKS: usize = 8;

fn node_of(cpu: usize) -> i32 {
    let is_on = |node: &i32| fs::exists(format!("/sys/devices/system/node/node{node}/cpu{cpu}"));
    (0..64).find(|node| is_on(node).unwrap()).unwrap()
}

/// The node of each page of a rank's FIFO and pool.
fn nodes_of_home(segment: &Segment, rank: usize) -> Vec<i32> {
    let plan = Plan::new(RANKS, &Config::new(), None).unwrap();
    assert_eq!(plan.file, segment.file_size());
    let len = plan.fifo + plan.pool;
    let start = plan.header + RANKS as u64 * plan.board + rank as u64 * len;
    let mut options = MmapOptions::new();
    let home = options.offset(start).len(len as usize).populate();
    let home = home.map_raw_read_only(segment.as_fd().as_raw_fd()).unwrap();
    let pages: Vec<_> = (0..home.len()).step_by(4096).map(|at| home.as_ptr().addr() + at).collect();
    let mut nodes = vec![-1; pages.len()];
    // SAFETY: with no nodes to move to, the call only reads `pages` and fills `nodes`.
    let code = unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            0,
            pages.len(),
            pages.as_ptr(),
            0usize,
            nodes.as_mut_ptr(),
            0,
        )
    };
    assert_eq!(code, 0);
    nodes
}

#[test]
fn each_ranks_fifo_and_pool_are_on_its_own_node() {
    let allowed = cpus::allowed();
    assert_ne!(node_of(allowed[0]), node_of(allowed[RANKS - 1]), "this needs several nodes");
    for has_messages in [false, true] {
        Job::new(RANKS, &Config::new()).run(|segment, rank| {
            cpus::bind(allowed[rank]);
            if has_messages {
                Endpoint::attach(segment, rank, &Config::new()).unwrap().barrier().unwrap();
            } else {
                fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
            }
            let (own, nodes) = (node_of(allowed[rank]), nodes_of_home(segment, rank));
            assert!(nodes.len() > 100 && nodes.iter().all(|&node| node == own), "{own}: {nodes:?}");
        });
    }
}

/// So many ranks form clusters, and since they are dealt round the CPUs, no cluster is a run of ranks.
#[test]
fn collectives_are_right_among_ranks_that_are_clustered_by_node() {
    const MANY: usize = 48;
    let allowed = cpus::allowed();
    let item = |rank: usize, n: usize| 1e3f64.powi(rank as i32 % 5) / (rank + n + 3) as f64;
    Job::new(MANY, &Config::new()).run(|segment, rank| {
        cpus::bind(allowed[rank % RANKS]);
        let world = Endpoint::attach(segment, rank, &Config::new()).unwrap();
        let everyone = world.group(1, 0..MANY).unwrap();
        let reals = world.typed::<f64>().among(&everyone);
        for (count, root) in [(1, 0), (3, 13), (40, 47), (3000, 6)] {
            let block = |rank| Vec::from_iter((0..count).map(|n| item(rank, n)));
            let sum =
                |n| (0..MANY).rev().map(|rank| item(rank, n)).reduce(|sum, x| x + sum).unwrap();
            let (mut sums, mut given, mut all) =
                (block(rank), block(rank), vec![0.0; MANY * count]);
            reals.barrier().unwrap();
            reals.allreduce(Operator::Sum, &mut sums).unwrap();
            reals.allgather(&given, &mut all).unwrap();
            reals.broadcast(root, &mut given).unwrap();
            assert!(sums == Vec::from_iter((0..count).map(sum)) && given == block(root));
            assert!(all == Vec::from_iter((0..MANY).flat_map(block)));
        }
        world.close().unwrap();
    });
}

/// This takes the same leave as the kernel copy.
fn can_reach(peer: usize) -> bool {
    File::open(format!("/proc/{}/mem", rank::pid(peer))).is_ok()
}

/// The same for a process that does not descend from the launcher, as its parent has ended.
fn outsider_can_reach(peer: usize) -> bool {
    let script = format!(
        "(while [ -d /proc/$$ ]; do sleep 0.1; done; true </proc/{}/mem; ln -s $? outsider) &",
        rank::pid(peer)
    );
    Command::new("sh").args(["-c", &script]).current_dir(rank::directory()).status().unwrap();
    rank::fetch("outsider") == 0
}

/// Has two ranks call `attach`, and checks who can then reach rank 1.
fn assert_reach<T>(peer: bool, outsider: bool, attach: impl Fn(&Segment, usize) -> T) {
    Job::new(2, &Config::new()).run(|segment, rank| {
        if rank == 0 {
            assert!(!can_reach(1), "this needs Yama, and no privilege");
            rank::post("refused", 1);
        }
        rank::fetch("refused");
        let _endpoint = attach(segment, rank);
        rank::post(&format!("attached {rank}"), 1);
        rank::fetch(&format!("attached {}", 1 - rank));
        assert_eq!(can_reach(1 - rank), peer);
        if rank == 0 {
            assert_eq!(outsider_can_reach(1), outsider);
        }
        rank::post(&format!("checked {rank}"), 1);
        rank::fetch(&format!("checked {}", 1 - rank));
    });
}

#[test]
fn ranks_admit_each_other_and_no_outsider() {
    assert_reach(true, false, |segment, rank| {
        Endpoint::attach(segment, rank, &Config::new()).unwrap()
    });
    assert_reach(true, false, |segment, rank| {
        let endpoint = fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
        segment.wait_for_ranks(std::time::Duration::MAX).unwrap();
        endpoint.allow_kernel_copy().unwrap();
        endpoint
    });
}

#[test]
fn ranks_that_do_not_use_the_kernel_copy_admit_nobody() {
    let config = Config::new().kernel_copy(false);
    assert_reach(false, false, |segment, rank| Endpoint::attach(segment, rank, &config).unwrap());
    assert_reach(false, false, |segment, rank| {
        fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap()
    });
}

#[test]
fn leave_that_another_library_has_given_stays() {
    assert_reach(true, true, |segment, rank| {
        // SAFETY: the call takes no pointers.
        let code = unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
        assert_eq!(code, 0);
        Endpoint::attach(segment, rank, &Config::new()).unwrap()
    });
}

#[test]
fn the_kernel_finishes_a_receive_whose_sender_is_away() {
    Job::new(2, &Config::new()).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &Config::new()).unwrap();
        let sent: Vec<_> = (0..8 << 20).map(|n| (n % 251) as u8).collect();
        world.barrier().unwrap();
        if rank == 0 {
            let away = world.scope(|scope| {
                let mut send = scope.isend((1, 0), &sent[..])?;
                rank::fetch("received");
                send.wait()
            });
            away.unwrap();
        } else {
            let mut got = vec![0; sent.len()];
            world.recv((0, 0), &mut got).unwrap();
            assert!(got == sent);
            rank::post("received", 1);
        }
        world.close().unwrap();
    });
}
