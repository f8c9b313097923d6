//! A small segment, and a way to write over it.

#![allow(dead_code, reason = "each target uses a part")]

use std::fs::File;
use std::os::fd::AsFd;

use shmfifo::{Config, Segment};

pub fn config() -> Config {
    Config::new().free_list_limit(4).fragment_size(1024).pool_size(4096).pending_limit(4).budget(4096)
}

pub fn segment() -> (Segment, File) {
    let segment = Segment::create_unnamed(2, &config()).unwrap();
    let file = segment.as_fd().try_clone_to_owned().unwrap().into();
    (segment, file)
}
