//! Small file systems, namespaces and system-call filters.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::statvfs;
use nix::unistd::{getegid, geteuid};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, Segment, fragment};

use crate::common::traffic::{mixed, peers};
use crate::common::{Job, limits, rank, seccomp};
use crate::layers::{Layer, noise};
use crate::process::{alone, finish, spawn, spawn_ranks};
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

fn fill(dir: &Path) {
    let mut filler = File::create(dir.join("filler")).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    assert_eq!(statvfs(dir).unwrap().blocks_available(), 0);
}

fn thirty_two_ranks_run_in_64_mib_that_fill_up_after_the_start<L: Layer>() {
    in_64_mib(|config, dir| {
        let segment = Segment::create("job", 32, &config).unwrap();
        fill(dir);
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
fn a_send_to_a_rank_that_has_yet_to_attach_needs_no_more_room() {
    in_64_mib(|config, dir| {
        let segment = Segment::create("job", 3, &config).unwrap();
        let blocks = || fs::metadata(format!("/proc/self/fd/{}", segment.as_fd().as_raw_fd()));
        assert_eq!(blocks().unwrap().blocks() * 512, segment.file_size());
        fill(dir);
        let attach = |rank| fragment::Endpoint::attach(&segment, rank, &config).unwrap();
        for mut sender in [attach(0), attach(1)] {
            (0..1000u32).for_each(|n| sender.try_send(2, 0, &n.to_ne_bytes()).unwrap());
        }
        let (mut receiver, mut counts) = (attach(2), [0u32; 2]);
        while counts != [1000; 2] {
            let polled = receiver.poll(|_, got| {
                assert_eq!(got.bytes, counts[got.source].to_ne_bytes());
                counts[got.source] += 1;
            });
            assert!(polled.unwrap() > 0);
        }
        assert_eq!(blocks().unwrap().blocks() * 512, segment.file_size());
    });
}

#[test]
fn room_that_is_taken_while_ranks_attach_is_an_error_for_each() {
    in_64_mib(|config, dir| {
        let segment = Segment::create("job", 3, &config).unwrap();
        let mut first = fragment::Endpoint::attach(&segment, 0, &config).unwrap();
        // This frees what the creator set aside, as each rank does for a moment.
        let len = segment.file_size() as libc::off_t;
        let free = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&segment, free, len, len).unwrap();
        fill(dir);
        let dir = dir.to_str().unwrap();
        assert_fails!(first.try_send(1, 0, &[]), Error::NoSpace { free: 0, .. }, dir);
        assert_fails!(Endpoint::attach(&segment, 1, &config), Error::NoSpace { .. }, dir);
        assert_fails!(segment.wait_for_ranks(Duration::MAX), Error::NeverAttached { rank: 1, .. });
    });
}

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
                assert_fails!(world.recv((1, 0), &mut []), Error::PeerDied { rank: 1, pid: 1, .. });
            })
            .join();
        });
    });
}

#[test]
fn on_an_overlay_a_live_rank_is_not_taken_for_dead_and_a_dead_one_is() {
    in_64_mib(|config, dir| {
        let [lower, upper, work, merged] = ["lower", "upper", "work", "merged"].map(|name| {
            fs::create_dir(dir.join(name)).unwrap();
            dir.join(name).display().to_string()
        });
        let layers = format!("lowerdir={lower},upperdir={upper},workdir={work}");
        mount(Some("overlay"), &*merged, Some("overlay"), MsFlags::empty(), Some(&*layers))
            .unwrap();
        let config = config.dir(merged);
        spawn_ranks(2, |rank| {
            let segment = Segment::open_or_create("job", 2, &config).unwrap();
            let world = Endpoint::attach(&segment, rank, &config).unwrap();
            if rank == 1 {
                // Long enough for several checks of its heartbeat.
                std::thread::sleep(Duration::from_millis(500));
                world.ssend((0, 0), &[]).unwrap();
                std::process::exit(0);
            }
            world.recv((1, 0), &mut []).unwrap();
            assert_fails!(world.recv((1, 0), &mut []), Error::PeerDied { rank: 1, .. });
        });
    });
}

#[test]
fn a_process_whose_main_thread_has_ended_can_attach() {
    alone(|config| {
        spawn(|| {
            std::thread::spawn(move || {
                finish(|| {
                    while !fs::read_to_string("/proc/self/status").unwrap().contains("zombie") {
                        std::thread::yield_now();
                    }
                    let segment = Segment::create_unnamed(1, &config).unwrap();
                    Endpoint::attach(&segment, 0, &config).unwrap().close().unwrap();
                })
            });
            // SAFETY: it ends this thread alone, and nothing borrows from its stack.
            unsafe { libc::syscall(libc::SYS_exit, 1) };
        })
        .join();
    });
}

#[test]
fn large_messages_arrive_when_seccomp_denies_the_kernel_copy_to_either_end() {
    for denied in [[true, false], [false, true], [true, true]] {
        let config = Config::new();
        Job::new(2, &config).run(|segment, rank| {
            let mut world = Endpoint::attach(segment, rank, &config).unwrap();
            if denied[rank] {
                seccomp::forbid(libc::SYS_process_vm_readv);
                seccomp::forbid(libc::SYS_process_vm_writev);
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

#[test]
fn sends_that_find_room_and_polls_that_find_work_make_no_system_call() {
    alone(|_| {
        for config in limits() {
            spawn(|| {
                let mut peers = peers::<2>(&config);
                let mut exchange = || {
                    for (len, from) in mixed(5000).zip([0, 0, 0, 1].into_iter().cycle()) {
                        peers[from].try_send(1 - from, len).unwrap();
                        while peers[1 - from].received[from] < peers[from].sent[1 - from] {
                            peers[1 - from].poll().unwrap();
                        }
                    }
                };
                exchange();
                // On some machines the clock can be read only by a system call.
                seccomp::allow_only(&[libc::SYS_exit_group, libc::SYS_clock_gettime]);
                exchange();
                // SAFETY: it ends the process at once, where `exit` would make other calls.
                unsafe { libc::_exit(0) }
            })
            .join();
        }
    });
}
