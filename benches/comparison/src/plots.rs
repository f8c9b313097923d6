//! What each plot shows.

use std::path::Path;

use anyhow::Result;

use crate::chart::{self, Bars, Lines, Scale};
use crate::samples::{PLACEMENTS, Placement, Row, Samples};
use crate::section::{PEERS, Section};
use crate::text;

const FLOODS: [&str; 4] = ["incast", "laggard", "collectives", "reverse"];
const MPI: [&str; 5] = ["PML", PEERS[0], PEERS[1], PEERS[2], PEERS[3]];

pub fn draw(section: Section, samples: &Samples, directory: &Path) -> Result<()> {
    let (jobs, rows) = (section.jobs(), samples.rows());
    let names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
    let curve = |name: &str, placement, test: &str| -> Vec<_> {
        let point = |row: &Row| Some((row.size as f64, samples.median(name, placement, row)?));
        rows.iter().filter(|row| row.test == test).filter_map(point).collect()
    };
    let file = |name| directory.join(name).with_extension("svg");
    match section {
        Section::Speed => {
            let panels = |test| {
                PLACEMENTS.map(|p| Lines {
                    title: placement(p),
                    curves: names.iter().map(|&name| (name, curve(name, p, test))).collect(),
                })
            };
            let title = "Latency: half a round trip, in ns (lower is better)";
            chart::lines(&file("latency"), title, Scale::Logarithmic, &panels("latency"))?;
            let title = "Bandwidth in GB/s (higher is better)";
            chart::lines(&file("bandwidth"), title, Scale::Linear, &panels("bandwidth"))?;
            let rates = rows.iter().filter(|row| row.test == "rate").flat_map(|row| {
                let title = |p| format!("{}, {p}", text::size(row.size));
                PLACEMENTS.map(|p| bars(title(p), &names, |name| samples.median(name, p, row)))
            });
            let title = "Millions of messages a second (higher is better)";
            chart::bars(&file("rate"), title, &rates.collect::<Vec<_>>())
        }
        Section::Sweep => {
            let mut offsets: Vec<_> = rows.iter().map(|row| row.test.as_str()).collect();
            offsets.dedup();
            let panels = PLACEMENTS.map(|p| Lines {
                title: placement(p),
                curves: offsets.iter().map(|&test| (test, curve("PML", p, test))).collect(),
            });
            let title = "Bandwidth of the PML in GB/s, by offset of source/destination";
            chart::lines(&file("sweep"), title, Scale::Linear, &panels)
        }
        Section::Pressure => {
            let panels = FLOODS.map(|flood| growth(flood, samples, flood));
            let title = "Growth of the worst rank under a flood, in MiB (lower is better)";
            chart::bars(&file("memory"), title, &panels)
        }
        _ => Ok(()),
    }
}

/// One figure of each kind, if the speed and pressure sections both have samples.
pub fn headline(out: &Path, directory: &Path) -> Result<()> {
    let speed = Samples::load(&Section::Speed.directory(out))?;
    let pressure = Samples::load(&Section::Pressure.directory(out))?;
    let rows = [
        ("8-byte latency, ns (lower is better)", Row::new("latency", 8)),
        ("8-byte rate, millions a second", Row::new("rate", 8)),
        ("1 MiB bandwidth, GB/s", Row::new("bandwidth", 1 << 20)),
    ];
    let scored = |&p: &_| rows.iter().all(|(_, row)| speed.lead("PML", &PEERS, p, row).is_some());
    let Some(p) = PLACEMENTS.into_iter().find(scored).filter(|_| !pressure.is_empty()) else {
        return Ok(());
    };
    let panels = rows.map(|(title, row)| bars(title.into(), &MPI, |n| speed.median(n, p, &row)));
    let title = "Growth under a flood, MiB (lower is better)";
    let flood = growth(title, &pressure, FLOODS[0]);
    let title = format!("The same MPI programs over each transport, on {}", cpus(p));
    let panels: Vec<_> = panels.into_iter().chain([flood]).collect();
    chart::bars(&directory.join("headline.svg"), &title, &panels)
}

fn bars<'a>(title: String, names: &[&'a str], value: impl Fn(&str) -> Option<f64>) -> Bars<'a> {
    let values = names.iter().map(|&name| (name, value(name))).collect();
    Bars { title, values, missing: "too few samples" }
}

fn growth(title: &str, samples: &Samples, pattern: &str) -> Bars<'static> {
    let failed = MPI.iter().any(|name| samples.failure(name, pattern).is_some());
    let missing = if failed { "did not finish" } else { "not measured" };
    Bars { missing, ..bars(title.into(), &MPI, |name| samples.growth(name, pattern)) }
}

fn cpus(placement: Placement) -> &'static str {
    ["CPUs that share a cache", "CPUs that share no cache"][placement as usize]
}

fn placement(placement: Placement) -> String {
    format!("{placement}: {}", cpus(placement))
}
