//! What each plot shows.

use std::path::Path;

use anyhow::Result;

use crate::chart::{self, Bars, Lines, Scale};
use crate::samples::{PLACEMENTS, Placement, Row, Samples};
use crate::section::{APPLICATIONS, PEERS, Section, pml_and_peers};
use crate::text;

const FLOODS: [&str; 4] = ["incast", "laggard", "collectives", "reverse"];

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

/// One figure of each kind, and every application. It is drawn only if the speed, pressure and
/// programs sections all have enough samples, and returns whether it was.
pub fn headline(out: &Path, directory: &Path) -> Result<bool> {
    let speed = Samples::load(&Section::Speed.directory(out))?;
    let pressure = Samples::load(&Section::Pressure.directory(out))?;
    let programs = Samples::load(&Section::Programs.directory(out))?;
    let rows = [
        ("8-byte latency", "ns (lower is better)", Row::new("latency", 8)),
        ("8-byte rate", "millions a second", Row::new("rate", 8)),
        ("1 MiB bandwidth", "GB/s", Row::new("bandwidth", 1 << 20)),
    ];
    let scored = |&p: &_| rows.iter().all(|(.., row)| speed.lead("PML", PEERS, p, row).is_some());
    let has_the_rest = !pressure.is_empty() && !programs.is_empty();
    let Some(p) = PLACEMENTS.into_iter().find(scored).filter(|_| has_the_rest) else {
        return Ok(false);
    };
    let speeds = rows.map(|(what, unit, row)| {
        bars(format!("{what}, {p} CPUs, {unit}"), &pml_and_peers(), |n| speed.median(n, p, &row))
    });
    let flood = growth("Growth under a flood, MiB (lower is better)", &pressure, FLOODS[0]);
    let times = APPLICATIONS.map(|(application, title, _)| {
        let title = format!("{title}, seconds (lower is better)");
        let times = bars(title, &["site", "vader"], |name| programs.seconds(name, application));
        Bars { missing: "no right result", ..times }
    });
    let panels: Vec<_> = speeds.into_iter().chain([flood]).chain(times).collect();
    let title = "The same MPI programs over each transport";
    chart::bars(&directory.join("headline.svg"), title, &panels)?;
    Ok(true)
}

fn bars<'a>(title: String, names: &[&'a str], value: impl Fn(&str) -> Option<f64>) -> Bars<'a> {
    let values = names.iter().map(|&name| (name, value(name))).collect();
    Bars { title, values, missing: "too few samples" }
}

fn growth(title: &str, samples: &Samples, pattern: &str) -> Bars<'static> {
    let names = pml_and_peers();
    let failed = names.iter().any(|name| samples.failure(name, pattern).is_some());
    let missing = if failed { "did not finish" } else { "not measured" };
    Bars { missing, ..bars(title.into(), &names, |name| samples.growth(name, pattern)) }
}

fn placement(placement: Placement) -> String {
    let shared = ["a cache", "no cache", "a core"][placement as usize];
    format!("{placement}: CPUs that share {shared}")
}
