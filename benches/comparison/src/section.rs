//! What is measured: the sections, and the commands of each.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

pub const PEERS: [&str; 4] = ["vader", "sm", "UCX", "MPICH"];
/// The peers that are BTLs too.
pub const BTL_PEERS: [&str; 2] = ["vader", "sm"];
pub const LAYERS: [&str; 2] = ["fragment", "message"];
pub const CROWD: usize = 256;

/// The ranks and arguments of `pressure.c`.
pub const PATTERNS: [(usize, &str); 8] = [
    (4, "incast 300000"),
    (4, "funnel 300000"),
    (4, "laggard 300000"),
    (4, "collectives 300000 8"),
    (4, "burst 5000"),
    (2, "reverse 30000"),
    (2, "queued 120000 8"),
    (2, "headon 50000"),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// speed.c over every transport, and the same work on both layers
    Speed,
    /// The same, with every byte written and read
    Touch,
    /// Both layers with 256 ranks, of which two are active
    Crowd,
    /// 8-byte latency beside iceoryx2
    Iceoryx,
    /// Bandwidth of the PML over sizes and buffer alignments
    Sweep,
    /// 10,000 allreduces on 16 ranks
    Allreduce,
    /// Every pattern of pressure.c
    Pressure,
}

#[derive(Clone, PartialEq)]
pub enum Program {
    /// `shmfifo bench --rows`, with these further arguments.
    Bench(String),
    /// A program of `benches/mpi` and its arguments.
    Mpi {
        ranks: usize,
        words: String,
    },
    Iceoryx,
}

#[derive(Clone, PartialEq)]
pub struct Job {
    /// The column that its rows go in. For an MPI program, this is the transport.
    pub name: String,
    pub program: Program,
    /// The pattern of `pressure.c`. Only such a job may fail without ending the run.
    pub pattern: Option<&'static str>,
}

impl Section {
    pub fn directory(self, out: &Path) -> PathBuf {
        out.join("samples").join(self.to_possible_value().expect("none is hidden").get_name())
    }

    /// Whether its samples are classed by placement. The others are slow, and run fewer rounds.
    pub fn has_floors(self) -> bool {
        !matches!(self, Self::Allreduce | Self::Pressure)
    }

    pub fn jobs(self) -> Vec<Job> {
        let job = |name: &str, program| Job { name: name.into(), program, pattern: None };
        let mpi = |names: &[&str], ranks, words: &str| -> Vec<Job> {
            names.iter().map(|n| job(n, Program::Mpi { ranks, words: words.into() })).collect()
        };
        let layer = |name, more| job(name, Program::Bench(format!("--layer {name}{more}")));
        let layers = LAYERS.map(|name| layer(name, "")).to_vec();
        let crowded =
            |name| job(&crowded(name), Program::Bench(format!("--layer {name} -n {CROWD}")));
        let like_for_like =
            |ranks, words: &str| mpi(&[&["PML"], &PEERS[..]].concat(), ranks, words);
        match self {
            Self::Speed => {
                [layers, mpi(&["PML", "BTL"], 2, "speed.c"), mpi(&PEERS, 2, "speed.c")].concat()
            }
            Self::Touch => like_for_like(2, "speed.c touch"),
            Self::Crowd => [layers, LAYERS.map(crowded).to_vec()].concat(),
            Self::Iceoryx => [layers, vec![job("iceoryx2", Program::Iceoryx)]].concat(),
            Self::Sweep => mpi(&["PML"], 2, "sweep.c"),
            Self::Allreduce => mpi(&["PML", "vader"], 16, "allreduce.c 10000"),
            Self::Pressure => PATTERNS
                .iter()
                .flat_map(|&(ranks, words)| {
                    let jobs = like_for_like(ranks, &format!("pressure.c {words}"));
                    jobs.into_iter().map(move |job| Job { pattern: Some(pattern(words)), ..job })
                })
                .collect(),
        }
    }
}

/// The name of a layer's column when it has a crowd of sleeping ranks.
pub fn crowded(layer: &str) -> String {
    format!("{layer}-{CROWD}")
}

/// The name in the arguments of `pressure.c`.
pub fn pattern(words: &str) -> &str {
    words.split_once(' ').map_or(words, |(name, _)| name)
}
