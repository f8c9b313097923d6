//! `shmfifo doctor`: what this machine allows. It creates no segment, since that removes leftovers.

mod open_mpi;
mod room;
mod siblings;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use shmfifo::inspect::Plan;
use shmfifo::{Config, Segment};

use self::verdict::Verdict;
use crate::cpus;
use crate::text::{self, counted, paragraph, plain, size};

/// Between CPUs that share a cache, the floor is well below this many nanoseconds.
const SLOW_FLOOR: f64 = 150.0;
const MOST_RANKS: usize = 1024;
const MOST_NAMED: usize = 5;

/// It fails only if no job could start.
pub fn run() -> Result<ExitCode> {
    let (config, cpus) = (Config::from_env()?, cpus::allowed()?);
    let segment = segment(&config);
    let status = if segment.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let checks = [
        ("segment", segment),
        ("kernel copy", kernel_copy(&config)),
        ("CPUs", Ok(processors(&cpus))),
        ("floor", floor(cpus.len())),
        ("leftovers", leftovers(&config)),
        ("Open MPI", open_mpi::check()),
    ];
    let mut output = String::new();
    for (name, verdict) in checks {
        let (grade, Verdict { fact, cure }) = match verdict {
            Ok(verdict) => (if verdict.cure.is_some() { "note" } else { "ok" }, verdict),
            Err(error) => ("FAIL", Verdict::new(format!("{error:#}"), None)),
        };
        let lead = format!("{grade:6}{name:13}");
        output += &paragraph(&lead, &plain(&fact));
        output
            .extend(cure.map(|cure| paragraph(&" ".repeat(lead.len()), &format!("Cure: {cure}"))));
    }
    text::print(&output).map(|_| status)
}

fn segment(config: &Config) -> Result<Verdict> {
    let (dir, free) = Plan::space(config)?;
    let room::Limit { bytes, cause, cure } = room::tightest(&dir, free)?;
    let fact = format!("at most {} in {}, set by {cause}", size(bytes), dir.display());
    // Bad settings are reported as such, and not as a lack of room.
    Plan::new(1, config, free)?;
    let fits = |&ranks: &usize| Plan::new(ranks, config, free).is_ok_and(|p| p.file <= bytes);
    let ranks = (1..=MOST_RANKS).rev().find(fits).unwrap_or(0);
    anyhow::ensure!(ranks > 0, "{fact}, which is too little for any job: {cure}");
    let cure = format!("for more, {cure}; or see `shmfifo plan -n RANKS --fit {bytes}`");
    let fact = format!("{fact}: enough for {}", counted(ranks as u64, "rank"));
    Ok(Verdict::new(fact, (ranks < MOST_RANKS).then_some(&cure)))
}

fn kernel_copy(config: &Config) -> Result<Verdict> {
    let Err(refusal) = siblings::kernel_copy()? else {
        let is_off = *config == config.clone().kernel_copy(false);
        let cure = is_off.then_some("unset SHMFIFO_KERNEL_COPY, which turns it off");
        return Ok(Verdict::new("works between sibling processes", cure));
    };
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let cure = if yama.is_ok_and(|scope| scope.trim() > "1") {
        "have the administrator run `sysctl kernel.yama.ptrace_scope=1`"
    } else {
        "allow process_vm_readv and process_vm_writev, as `docker run --cap-add SYS_PTRACE` does"
    };
    let fact = format!("refused ({refusal}), so large messages all go through fragments");
    Ok(Verdict::new(fact, Some(cure)))
}

fn processors(cpus: &[usize]) -> Verdict {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let fact = format!("{} allowed: {}", cpus.len(), runs.collect::<Vec<_>>().join(","));
    let cure =
        "ranks that share a CPU take turns; allow more with taskset or the container's cpuset";
    Verdict::new(fact, (cpus.len() < 2).then_some(cure))
}

fn floor(cpus: usize) -> Result<Verdict> {
    let nanoseconds = siblings::floor(cpus < 2)?;
    let cure = match cpus {
        1 => "this includes a context switch; allow a second CPU",
        _ => "the first two CPUs are busy or share no cache; bind ranks that talk to CPUs that do",
    };
    let fact = format!("{nanoseconds:.0} ns for a bare counter to cross between two processes");
    Ok(Verdict::new(fact, (nanoseconds > SLOW_FLOOR).then_some(cure)))
}

fn leftovers(config: &Config) -> Result<Verdict> {
    let (all, unkept) = (Segment::leftovers(config, true)?, Segment::leftovers(config, false)?);
    if all.is_empty() {
        return Ok(Verdict::new("none", None));
    }
    let len = |path: &PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
    let mut fact = counted(all.len() as u64, "file");
    fact += &format!(" of {} in all:", size(text::total(all.iter().map(len))));
    for path in all.iter().take(MOST_NAMED) {
        fact +=
            &format!(" {}{}", path.display(), if unkept.contains(path) { "" } else { " (kept)" });
    }
    if all.len() > MOST_NAMED {
        fact += " and more";
    }
    let cure = if all == unkept { "`shmfifo clean`" } else { "`shmfifo clean --kept`" };
    Ok(Verdict::new(fact, Some(cure)))
}
