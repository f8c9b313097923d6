//! What is measured: the sections, and the commands of each.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

/// Intel MPI runs only on x86-64.
pub const HAS_INTEL: bool = cfg!(target_arch = "x86_64");
pub const OPEN_SOURCE_PEERS: &[&str] = &["vader", "sm", "UCX", "MPICH"];
pub const PEERS: &[&str] =
    if HAS_INTEL { &["vader", "sm", "UCX", "MPICH", "Intel"] } else { OPEN_SOURCE_PEERS };
/// The peers that are BTLs too.
pub const BTL_PEERS: &[&str] = &["vader", "sm"];
pub const LAYERS: [&str; 2] = ["fragment", "message"];
/// The ranks of a job on a large machine, and of a larger one in which only 8-byte latency has a target.
pub const CROWDS: [usize; 2] = [128, 256];
/// The end of a job's name when it asks for `MPI_THREAD_MULTIPLE`.
pub const THREADED: &str = "-threads";
/// The same when it writes and reads every byte.
pub const TOUCHED: &str = "-touch";

/// The bare ways of `limit.c`.
pub const WAYS: &[&str] = &[
    "ring-4k",
    "ring-16k",
    "ring-64k",
    "ring-dirty",
    "bypass-send",
    "bypass-receive",
    "bypass-both",
    "read",
    "write",
    "share",
];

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

/// The real applications: each one's name for `benches/mpi/program`, its title, and the least lead
/// that it should have. They run on two ranks, unless the name ends in another number.
pub const APPLICATIONS: [(&str, &str, f64); 8] = [
    ("petsc", "PETSc", 1.3),
    ("petsc-8", "PETSc on 8 ranks", 1.6),
    ("openfoam", "OpenFOAM", 1.3),
    ("openfoam-8", "OpenFOAM on 8 ranks", 1.6),
    ("hpcc", "HPCC", 1.0),
    ("abyss", "ABySS", 1.0),
    ("lammps", "LAMMPS", 1.0),
    ("gpaw", "GPAW", 1.0),
];

/// One size of job in which `collectives.c` runs.
pub struct Team {
    pub title: &'static str,
    /// The end of its jobs' names.
    pub suffix: &'static str,
    pub ranks: usize,
    pub own: &'static str,
    pub peers: &'static [&'static str],
    /// The least geometric mean of the leads that it should have.
    pub mean: f64,
}

const COLLECTIVE_PEERS: &[&str] =
    if HAS_INTEL { &["vader", "sm", "UCX", "Intel"] } else { &["vader", "sm", "UCX"] };

#[rustfmt::skip]
pub const TEAMS: [Team; 4] = [
    Team { title: "2 ranks", suffix: "-2", ranks: 2, own: "site", peers: COLLECTIVE_PEERS, mean: 1.5 },
    Team { title: "8 ranks", suffix: "-8", ranks: 8, own: "site", peers: COLLECTIVE_PEERS, mean: 2.0 },
    Team { title: "32 ranks", suffix: "-32", ranks: 32, own: "site", peers: &["vader"], mean: 3.0 },
    Team { title: "8 ranks on two hosts", suffix: "-hosts", ranks: 8, own: "tcp-site", peers: &["tcp"], mean: 1.5 },
];

/// A figure that HPCC reports about itself.
pub struct Figure {
    /// The name of its row.
    pub name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub lower_is_better: bool,
}

pub const HPCC_FIGURES: [Figure; 3] = [
    Figure { name: "random-access", title: "RandomAccess", unit: "GUP/s", lower_is_better: false },
    Figure {
        name: "ring-latency",
        title: "random ring latency",
        unit: "µs",
        lower_is_better: true,
    },
    Figure {
        name: "ring-bandwidth",
        title: "random ring bandwidth",
        unit: "GB/s",
        lower_is_better: false,
    },
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// speed.c over every transport, and the same work on both layers
    Speed,
    /// The same, with every byte written and read
    Touch,
    /// habits.c over every transport, with and without threads
    Habits,
    /// Long messages over the PML, beside each bare way to move them
    Limit,
    /// collectives.c in the site mode, on 2 to 32 ranks and, as root, on two hosts
    Collectives,
    /// PETSc, OpenFOAM, HPCC, ABySS, LAMMPS and GPAW, in the site mode and over vader
    Programs,
    /// Both layers with 128 and 256 ranks, of which two are active
    Crowd,
    /// 8-byte latency beside iceoryx2
    Iceoryx,
    /// Bandwidth of the PML over sizes and buffer alignments
    Sweep,
    /// Every pattern of pressure.c
    Pressure,
}

#[derive(Clone, PartialEq)]
pub enum Program {
    /// `shmfifo bench --rows`, with these further arguments.
    Bench(String),
    /// A program of `benches/mpi` and its arguments.
    Mpi {
        transport: &'static str,
        ranks: usize,
        words: String,
    },
    /// One of the `APPLICATIONS`.
    Application {
        transport: &'static str,
        name: &'static str,
    },
    Iceoryx,
}

#[derive(Clone, PartialEq)]
pub struct Job {
    /// The column that its rows go in.
    pub name: String,
    pub program: Program,
    /// The pattern of `pressure.c`, if that is its program.
    pub pattern: Option<&'static str>,
}

impl Job {
    /// The name under which a failure of this job is recorded.
    pub fn subject(&self) -> &str {
        self.pattern.unwrap_or(match &self.program {
            Program::Bench(_) => "bench",
            Program::Mpi { words, .. } => words.split_once(".c").map_or(words, |(name, _)| name),
            Program::Application { name, .. } => name,
            Program::Iceoryx => "iceoryx",
        })
    }

    pub fn transport(&self) -> Option<&'static str> {
        match self.program {
            Program::Mpi { transport, .. } | Program::Application { transport, .. } => {
                Some(transport)
            }
            Program::Bench(_) | Program::Iceoryx => None,
        }
    }
}

impl Section {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub fn directory(self, out: &Path) -> PathBuf {
        out.join("samples").join(self.name())
    }

    /// Whether its samples are classed by placement. The others time whole runs.
    pub fn has_floors(self) -> bool {
        !matches!(self, Self::Programs | Self::Pressure)
    }

    /// How many times each of its jobs runs, unless the user says otherwise.
    pub fn rounds(self) -> u32 {
        match self {
            // Its rounds are long, and each gives several samples of a row.
            Self::Collectives => 6,
            Self::Programs => 5,
            Self::Pressure => 3,
            _ => 12,
        }
    }

    pub fn jobs(self) -> Vec<Job> {
        let job = |name: &str, program| Job { name: name.into(), program, pattern: None };
        let mpi = |transports: &[&'static str], ranks, words: &str| -> Vec<Job> {
            let program = |transport| Program::Mpi { transport, ranks, words: words.into() };
            transports.iter().map(|&transport| job(transport, program(transport))).collect()
        };
        let layer = |name| job(name, Program::Bench(format!("--layer {name}")));
        let layers = LAYERS.map(layer).to_vec();
        let crowd = |ranks| {
            let words = move |name| format!("--layer {name} -n {ranks}");
            LAYERS.map(|name| job(&crowded(name, ranks), Program::Bench(words(name))))
        };
        let every_transport = |words| mpi(&[&["PML", "BTL"], PEERS].concat(), 2, words);
        match self {
            Self::Speed => [layers, every_transport("speed.c")].concat(),
            Self::Touch => mpi(&pml_and_peers(), 2, "speed.c touch"),
            Self::Habits => [
                every_transport("habits.c"),
                renamed(every_transport("habits.c threads"), THREADED),
            ]
            .concat(),
            Self::Limit => [("", ""), (" touch", TOUCHED)]
                .into_iter()
                .flat_map(|(how, suffix)| {
                    let one = |name, transport, way| {
                        let words = format!("limit.c {way}{how}");
                        job(name, Program::Mpi { transport, ranks: 2, words })
                    };
                    let bare = WAYS.iter().map(|&way| one(way, "vader", way));
                    renamed([one("PML", "PML", "mpi")].into_iter().chain(bare).collect(), suffix)
                })
                .collect(),
            Self::Collectives => TEAMS
                .iter()
                .flat_map(|team| {
                    let all = [&[team.own], team.peers].concat();
                    let jobs = |words| renamed(mpi(&all, team.ranks, words), team.suffix);
                    [jobs("collectives.c"), renamed(jobs("collectives.c threads"), THREADED)]
                        .concat()
                })
                .collect(),
            Self::Programs => APPLICATIONS
                .iter()
                .flat_map(|&(name, ..)| {
                    ["site", "vader"]
                        .map(|transport| job(transport, Program::Application { transport, name }))
                })
                .collect(),
            Self::Crowd => [layers, CROWDS.map(crowd).concat()].concat(),
            Self::Iceoryx => [layers, vec![job("iceoryx2", Program::Iceoryx)]].concat(),
            Self::Sweep => mpi(&["PML"], 2, "sweep.c"),
            Self::Pressure => PATTERNS
                .iter()
                .flat_map(|&(ranks, words)| {
                    let jobs = mpi(&pml_and_peers(), ranks, &format!("pressure.c {words}"));
                    jobs.into_iter().map(move |job| Job { pattern: Some(pattern(words)), ..job })
                })
                .collect(),
        }
    }
}

fn renamed(jobs: Vec<Job>, suffix: &str) -> Vec<Job> {
    jobs.into_iter().map(|job| Job { name: job.name + suffix, ..job }).collect()
}

pub fn pml_and_peers() -> Vec<&'static str> {
    [&["PML"], PEERS].concat()
}

/// The name of a layer's column when it has a crowd of sleeping ranks.
pub fn crowded(layer: &str, ranks: usize) -> String {
    format!("{layer}-{ranks}")
}

/// The name in the arguments of `pressure.c`.
pub fn pattern(words: &str) -> &str {
    words.split_once(' ').map_or(words, |(name, _)| name)
}
