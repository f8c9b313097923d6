//! The interleaved rounds.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::launch::Launcher;
use crate::samples::{self, Samples};
use crate::section::{Job, PEERS, Section};
use crate::targets;

/// A peer that takes this many times the fastest peer's time on a pattern does not repeat it.
pub const OUT_OF_THE_RACE: f64 = 2.0;

pub struct Plan {
    pub rounds: u32,
    pub pressure_rounds: u32,
    pub extra: Duration,
    pub append: bool,
    /// Empty for all.
    pub patterns: Vec<String>,
}

pub fn run(sections: &[Section], plan: &Plan, out: &Path) -> Result<()> {
    let launcher = Launcher::prepare(&jobs(sections), out)?;
    for directory in sections.iter().map(|section| section.directory(out)) {
        if !plan.append && directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(directory)?;
    }
    let start = Instant::now();
    for n in 1..=plan.rounds {
        let mut due = sections.to_vec();
        due.retain(|section| section.has_floors() || n <= plan.pressure_rounds);
        if !due.is_empty() {
            round(&launcher, &due, plan, out)?;
            eprintln!("round {n} of {} done after {:.0?}", plan.rounds, start.elapsed());
        }
    }
    let end = start.elapsed() + plan.extra;
    while start.elapsed() < end {
        let mut due = Vec::new();
        for &section in sections.iter().filter(|section| section.has_floors()) {
            let verdicts = targets::judge(section, &Samples::load(&section.directory(out))?);
            due.extend(verdicts.iter().any(|verdict| !verdict.complete).then_some(section));
        }
        if due.is_empty() {
            break;
        }
        round(&launcher, &due, plan, out)?;
        eprintln!("an extra round done after {:.0?}", start.elapsed());
    }
    Ok(())
}

/// Each job once, though several sections may want it.
fn jobs(sections: &[Section]) -> Vec<Job> {
    let mut jobs = Vec::new();
    for job in sections.iter().flat_map(|section| section.jobs()) {
        if !jobs.contains(&job) {
            jobs.push(job);
        }
    }
    jobs
}

fn round(launcher: &Launcher, sections: &[Section], plan: &Plan, out: &Path) -> Result<()> {
    let earlier = Samples::load(&Section::Pressure.directory(out))?;
    let is_wanted = |job: &Job| {
        job.pattern
            .is_none_or(|name| plan.patterns.is_empty() || plan.patterns.iter().any(|p| p == name))
    };
    for job in jobs(sections).iter().filter(|job| is_wanted(job) && !is_settled(job, &earlier)) {
        let outcome = launcher.run(job)?;
        for section in sections.iter().filter(|section| section.jobs().contains(job)) {
            samples::record(&section.directory(out), job, &outcome)?;
        }
    }
    Ok(())
}

/// Whether this is a peer's pattern that more runs would not make the fastest.
fn is_settled(job: &Job, earlier: &Samples) -> bool {
    let Some(pattern) = job.pattern.filter(|_| PEERS.contains(&job.name.as_str())) else {
        return false;
    };
    match (earlier.seconds(&job.name, pattern), earlier.fastest(&PEERS, pattern)) {
        (Some(own), Some((_, best))) => own > OUT_OF_THE_RACE * best,
        _ => earlier.failure(&job.name, pattern).is_some(),
    }
}
