//! Small file systems, namespaces and system-call filters.

use std::fs::{self, File};
use std::path::Path;

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::statvfs;
use nix::unistd::{getegid, geteuid};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, Segment};

use crate::common::{Job, rank};
use crate::layers::{Layer, noise};
use crate::process::{alone, spawn, spawn_ranks};
use crate::{assert_fails, on_both_layers};

/// Enters new user and mount namespaces, with a new PID namespace for the next child.
fn enter_namespaces() -> std::io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("1000 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("1000 {group} 1"))
}

fn mount_64_mib(dir: &Path) -> std::io::Result<()> {
    Ok(mount(Some("tmpfs"), dir, Some("tmpfs"), MsFlags::empty(), Some("size=64m"))?)
}

/// Like [`alone`], if this machine lets a user make namespaces.
fn if_namespaces(body: impl FnOnce(Config)) {
    alone(|config| {
        spawn(|| {
            let tried = enter_namespaces().and_then(|()| mount_64_mib(&std::env::temp_dir()));
            if let Err(error) = &tried {
                let thread = std::thread::current();
                let test = thread.name().unwrap();
                eprintln!("\n*** NOT TESTED: {test}: user namespaces are unavailable: {error}\n");
                assert!(std::env::var_os("CI").is_none(), "CI must allow user namespaces");
            }
            rank::post("namespaces", tried.is_ok().into());
        })
        .join();
        if rank::fetch("namespaces") == 1 {
            body(config);
        }
    });
}

/// Runs `body` with settings for, and the path of, a file system as small as Docker's.
fn in_64_mib(body: impl FnOnce(Config, &Path)) {
    if_namespaces(|config| {
        let dir = rank::directory().join("small");
        fs::create_dir(&dir).unwrap();
        spawn(|| {
            enter_namespaces().and_then(|()| mount_64_mib(&dir)).unwrap();
            spawn(|| body(config.dir(&dir), &dir)).join();
        })
        .join();
    });
}

fn thirty_two_ranks_run_in_64_mib_that_fill_up_after_the_start<L: Layer>() {
    in_64_mib(|config, dir| {
        let segment = Segment::create("job", 32, &config).unwrap();
        let mut filler = File::create(dir.join("filler")).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(statvfs(dir).unwrap().blocks_available(), 0);
        spawn_ranks(32, |rank| L::all_to_all(&segment, rank, &config, L::LARGE));
    });
}

fn ranks_that_are_each_pid_1_exchange_large_messages<L: Layer>() {
    if_namespaces(|config| {
        // With one parent they have the same addresses too, so a copy by PID would seem to work.
        spawn_ranks(2, |rank| {
            enter_namespaces().unwrap();
            spawn(|| {
                assert_eq!(std::process::id(), 1);
                let segment = Segment::open_or_create("job", 2, &config).unwrap();
                let mut layer = L::join(&segment, rank, &config);
                for n in 0..40 {
                    match n % 2 == rank {
                        true => layer.put(1 - rank, &noise(n, L::LARGE)).unwrap(),
                        false => assert!(layer.take().unwrap() == (1 - rank, noise(n, L::LARGE))),
                    }
                }
            })
            .join();
        });
    });
}

on_both_layers!(
    thirty_two_ranks_run_in_64_mib_that_fill_up_after_the_start,
    ranks_that_are_each_pid_1_exchange_large_messages,
);

#[test]
fn explicit_sizes_that_do_not_fit_fail_on_every_rank_with_the_cure() {
    in_64_mib(|config, dir| {
        let config = config.pool_size(16 << 20).free_list_limit(4096);
        spawn_ranks(8, |_| {
            let error = Segment::open_or_create("job", 8, &config).unwrap_err();
            let Error::NoSpace { needed, free, .. } = error else { panic!("{error}") };
            assert!(needed > 64 << 20 && (63 << 20..=64 << 20).contains(&free), "{error}");
            for word in [&needed.to_string(), &free.to_string(), "SHMFIFO_POOL_SIZE"] {
                assert!(error.to_string().contains(word), "{error}");
            }
        });
        assert_eq!(fs::read_dir(dir).unwrap().count(), 0);
    });
}

#[test]
fn a_death_in_another_pid_namespace_is_noticed() {
    if_namespaces(|config| {
        spawn_ranks(2, |rank| {
            enter_namespaces().unwrap();
            spawn(|| {
                let segment = Segment::open_or_create("job", 2, &config).unwrap();
                let world = Endpoint::attach(&segment, rank, &config).unwrap();
                if rank == 1 {
                    // PID 1 cannot kill itself, but this runs no destructor either.
                    std::process::exit(0);
                }
                assert_fails!(world.recv((1, 0), &mut []), Error::PeerDied { rank: 1, pid: 1 });
            })
            .join();
        });
    });
}

/// Makes the kernel copy's system calls fail in this thread, as container runtimes do.
fn deny_the_kernel_copy() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, libc::SYS_process_vm_readv as u32),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }, 0);
}

#[test]
fn large_messages_arrive_when_seccomp_denies_the_kernel_copy_to_either_end() {
    for denied in [[true, false], [false, true], [true, true]] {
        let config = Config::new();
        Job::new(2, &config).run(|segment, rank| {
            let mut world = Endpoint::attach(segment, rank, &config).unwrap();
            if denied[rank] {
                deny_the_kernel_copy();
            }
            for n in 0..12 {
                match rank {
                    0 => world.put(1, &noise(n, 2 << 20)).unwrap(),
                    _ => assert!(world.take().unwrap() == (0, noise(n, 2 << 20))),
                }
            }
        });
    }
}
