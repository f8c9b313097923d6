//! Settings from the builder and from the environment, which only a new process can vary safely.

mod common;

use std::time::Duration;

use common::Job;
use shmfifo::fragment::Endpoint;
use shmfifo::{Config, Error, Segment, WaitPolicy};

fn with_variables<'a>(variables: &[(&'a str, &'a str)]) -> Job<'a> {
    variables.iter().fold(Job::new(1, &Config::new()), |job, (name, value)| job.env(name, value))
}

#[test]
fn each_variable_sets_what_its_builder_method_sets() {
    with_variables(&[
        ("SHMFIFO_DIR", "/some/where"),
        ("SHMFIFO_FREE_LIST_LIMIT", "4k"),
        ("SHMFIFO_FRAGMENT_SIZE", "4 KiB"),
        ("SHMFIFO_POOL_SIZE", "1MB"),
        ("SHMFIFO_PENDING_LIMIT", " 4096 "),
        ("SHMFIFO_WAIT", "Spin"),
        ("SHMFIFO_ATTACH_TIMEOUT", "500ms"),
    ])
    .check_stderr(|stderr| assert_eq!(stderr, [""]))
    .run_without_segment(|_| {
        let built = Config::new()
            .dir("/some/where")
            .free_list_limit(4096)
            .fragment_size(4096)
            .pool_size(1 << 20)
            .pending_limit(4096)
            .wait(WaitPolicy::Spin)
            .attach_timeout(Duration::from_millis(500));
        assert_eq!(Config::from_env().unwrap(), built);
    });
}

#[test]
fn an_empty_variable_counts_as_unset() {
    with_variables(&[("SHMFIFO_DIR", ""), ("SHMFIFO_POOL_SIZE", " ")]).run_without_segment(|_| {
        assert_eq!(Config::from_env().unwrap(), Config::new().dir("/dev/shm"));
    });
}

#[test]
fn a_bad_variable_is_an_error_that_names_it_and_what_it_takes() {
    for (name, value, allowed) in [
        ("SHMFIFO_FREE_LIST_LIMIT", "0", "1 to 32768"),
        ("SHMFIFO_FREE_LIST_LIMIT", "-1", "1 to 32768"),
        ("SHMFIFO_FRAGMENT_SIZE", "2 MiB", "1024 to 1048576"),
        ("SHMFIFO_POOL_SIZE", "plenty", "1024 to 1073741824"),
        ("SHMFIFO_PENDING_LIMIT", "0", "1 to 16777216"),
        ("SHMFIFO_WAIT", "nap", "adaptive, spin, sleep"),
        ("SHMFIFO_ON_HANG", "kill", "warn, abort, ignore"),
        ("SHMFIFO_ATTACH_TIMEOUT", "soon", "500ms"),
    ] {
        with_variables(&[(name, value)]).run_without_segment(|_| {
            assert_fails!(Config::from_env(), Error::Setting { .. }, name, value, allowed);
        });
    }
}

#[test]
fn a_misspelt_variable_gets_one_warning_with_the_nearest_name() {
    for (typed, meant) in [
        ("SHMFIFO_FREELIST_LIMIT", "SHMFIFO_FREE_LIST_LIMIT"),
        ("SHMFIFO_POOL_SZIE", "SHMFIFO_POOL_SIZE"),
        ("SHMFIFO_FRAG_SIZE", "SHMFIFO_FRAGMENT_SIZE"),
        ("shmfifo_dir", "SHMFIFO_DIR"),
    ] {
        let warned_once = |stderr: &[String]| {
            let text = &stderr[0];
            assert!(text.lines().count() == 1 && text.contains(typed), "{text}");
            assert!(text.contains(&format!("did you mean {meant}?")), "{text}");
        };
        with_variables(&[(typed, "2048")]).check_stderr(warned_once).run_without_segment(|_| {
            for _ in 0..2 {
                assert_eq!(Config::from_env().unwrap(), Config::new());
            }
        });
    }
}

#[test]
fn a_misspelt_name_is_an_error_that_gives_the_nearest() {
    assert_fails!(Config::new().set("pool_sise", "1M"), Error::Setting { .. }, "is pool_size");
}

#[test]
fn a_bad_builder_value_is_refused_on_use_with_its_range() {
    let new = Config::new;
    let segment = Segment::create_unnamed(1, &new()).unwrap();
    for (config, name, range) in [
        (new().free_list_limit(0), "FREE_LIST_LIMIT", "1 to 32768"),
        (new().free_list_limit(32769), "FREE_LIST_LIMIT", "1 to 32768"),
        (new().fragment_size(1023), "FRAGMENT_SIZE", "1024 to 1048576"),
        (new().fragment_size(8192).pool_size(8191), "POOL_SIZE", "8192 to"),
        (new().pending_limit(0), "PENDING_LIMIT", "1 to"),
    ] {
        assert_fails!(Segment::create_unnamed(1, &config), Error::Setting { .. }, name, range);
        assert_fails!(Endpoint::attach(&segment, 0, &config), Error::Setting { .. }, name, range);
    }
    for ranks in [0, 1025] {
        assert_fails!(Segment::create_unnamed(ranks, &new()), Error::Argument { .. }, "1 to 1024");
    }
}

#[test]
fn a_missing_directory_is_an_error_that_names_its_setting() {
    let parent = tempfile::tempdir().unwrap();
    let config = Config::new().dir(parent.path().join("missing"));
    assert_fails!(Segment::create("job", 1, &config), Error::Os { .. }, "missing", "SHMFIFO_DIR");
    assert_fails!(Segment::create_unnamed(1, &config), Error::Os { .. }, "missing", "SHMFIFO_DIR");
}
