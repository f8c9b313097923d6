//! The interleaved rounds.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::launch::Launcher;
use crate::samples::{self, Failure, Samples};
use crate::section::{Job, PEERS, Program, Section};
use crate::targets;

/// A peer that takes this many times the fastest peer's time on a pattern does not repeat it.
pub const OUT_OF_THE_RACE: f64 = 2.0;

pub struct Plan {
    /// In place of each section's own number.
    pub rounds: Option<u32>,
    pub extra: Duration,
    pub append: bool,
    /// Empty for all.
    pub patterns: Vec<String>,
}

/// A measurement that is under way.
struct Run<'a> {
    launcher: Launcher,
    plan: &'a Plan,
    out: &'a Path,
    /// Each section and the time spent on it. A job that several want counts for the first.
    spent: Vec<(Section, Duration)>,
    /// Jobs that ran into the long time limit, which is too costly to risk again.
    hung: Vec<Job>,
    is_reversed: bool,
}

/// Builds and installs what these sections need, as `run` does before it measures.
pub fn prepare(sections: &[Section], out: &Path) -> Result<Launcher> {
    Launcher::prepare(&jobs(sections), out)
}

pub fn run(sections: &[Section], plan: &Plan, out: &Path) -> Result<()> {
    let launcher = prepare(sections, out)?;
    for directory in sections.iter().map(|section| section.directory(out)) {
        if !plan.append && directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(directory)?;
    }
    let spent = sections.iter().map(|&section| (section, Duration::ZERO)).collect();
    let mut run = Run { launcher, plan, out, spent, hung: Vec::new(), is_reversed: false };
    let rounds = |section: &Section| plan.rounds.unwrap_or(section.rounds());
    let (start, most) = (Instant::now(), sections.iter().map(rounds).max().unwrap_or(0));
    for n in 0..most {
        let mut due = sections.to_vec();
        due.retain(|section| is_due(rounds(section), n, most));
        run.round(&due)?;
        eprintln!("round {} of {most} done after {:.0?}", n + 1, start.elapsed());
    }
    let end = start.elapsed() + plan.extra;
    while start.elapsed() < end {
        let due = run.incomplete(sections)?;
        if due.is_empty() {
            break;
        }
        run.round(&due)?;
        eprintln!("an extra round done after {:.0?}", start.elapsed());
    }
    for (section, time) in run.spent {
        eprintln!("{} took {:.0} s", section.name(), time.as_secs_f64());
    }
    Ok(())
}

/// Whether a section that has `rounds` takes part in round `n` of `most`, counting from zero.
/// Its rounds are spread evenly, which gives it the best chance to meet every placement.
fn is_due(rounds: u32, n: u32, most: u32) -> bool {
    u64::from(n) * u64::from(rounds) % u64::from(most) < u64::from(rounds)
}

impl Run<'_> {
    fn round(&mut self, sections: &[Section]) -> Result<()> {
        let earlier = Samples::load(&Section::Pressure.directory(self.out))?;
        // In a virtual machine, the first job to need much memory waits for the host to supply it.
        // So the order turns round each time, and an application first runs once unmeasured.
        let (mut jobs, mut warm) = (jobs(sections), None);
        if self.is_reversed {
            jobs.reverse();
        }
        self.is_reversed = !self.is_reversed;
        for job in jobs {
            if !self.plan.wants(&job) || is_settled(&job, &earlier) || self.hung.contains(&job) {
                continue;
            }
            if let Program::Application { name, .. } = job.program
                && warm.replace(name) != Some(name)
            {
                _ = self.launcher.run(&job)?;
            }
            let (outcome, taken) = self.launcher.run(&job)?;
            let wants =
                |section: &Section| sections.contains(section) && section.jobs().contains(&job);
            if let Some((_, time)) = self.spent.iter_mut().find(|(section, _)| wants(section)) {
                *time += taken;
            }
            for section in sections.iter().filter(|section| wants(section)) {
                samples::record(&section.directory(self.out), &job, &outcome)?;
            }
            if job.pattern.is_none() && outcome == Err(Failure::Late) {
                self.hung.push(job);
            }
        }
        Ok(())
    }

    /// The sections that more rounds could score both near and far.
    fn incomplete(&self, sections: &[Section]) -> Result<Vec<Section>> {
        let mut due = Vec::new();
        for &section in sections.iter().filter(|section| section.has_floors()) {
            let verdicts = targets::judge(section, &Samples::load(&section.directory(self.out))?);
            let can_run = section.jobs().iter().all(|job| !self.hung.contains(job));
            due.extend((can_run && verdicts.iter().any(|v| !v.complete)).then_some(section));
        }
        Ok(due)
    }
}

impl Plan {
    fn wants(&self, job: &Job) -> bool {
        job.pattern
            .is_none_or(|name| self.patterns.is_empty() || self.patterns.iter().any(|p| p == name))
    }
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

/// Whether this is a peer's pattern that more runs would not make the fastest.
fn is_settled(job: &Job, earlier: &Samples) -> bool {
    let Some(pattern) = job.pattern.filter(|_| PEERS.contains(&job.name.as_str())) else {
        return false;
    };
    match (earlier.seconds(&job.name, pattern), earlier.fastest(PEERS, pattern)) {
        (Some(own), Some((_, best))) => own > OUT_OF_THE_RACE * best,
        _ => earlier.failure(&job.name, pattern).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_gets_exactly_its_rounds_spread_over_the_run() {
        let due = |rounds| (0..12).filter(|&n| is_due(rounds, n, 12)).collect::<Vec<_>>();
        assert_eq!(due(3), [0, 4, 8]);
        assert!((1..=12).all(|rounds| due(rounds).len() == rounds as usize));
    }
}
