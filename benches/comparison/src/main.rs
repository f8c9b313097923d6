//! Measures shmfifo beside its peers, judges each target, and writes the tables and plots.

mod chart;
#[path = "../../../src/bin/shmfifo/compare/figures.rs"]
mod figures;
mod launch;
#[path = "../../../src/bin/shmfifo/compare/limited.rs"]
mod limited;
mod measure;
mod plots;
mod programs;
#[path = "../../../src/bin/shmfifo/compare/rows.rs"]
mod rows;
mod samples;
mod section;
mod sweep;
mod tables;
mod targets;
mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use samples::Samples;
use section::{HAS_INTEL, PATTERNS, Section, pattern};

const WITHOUT_INTEL: &str = "Intel MPI is left out, because it runs only on x86-64.\n\n";

/// Measures shmfifo beside its peers, judges each target, and writes the tables and plots.
#[derive(Parser)]
struct Args {
    /// The sections to measure and report [default: all]. The others keep their samples
    #[arg(value_enum)]
    sections: Vec<Section>,
    /// Rounds, in each of which every command runs once [default: from 3 to 12, by section]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Of the pressure section, measure only these patterns
    #[arg(long, value_delimiter = ',', value_parser = PATTERNS.map(|(_, words)| pattern(words)))]
    patterns: Vec<String>,
    /// Start more rounds for up to this long, of the sections not yet scored both near and far
    #[arg(long, default_value_t = 60)]
    extra_seconds: u64,
    /// Add to the samples that these sections have, rather than replace them
    #[arg(long)]
    append: bool,
    /// Measure nothing: report and plot the samples that there are
    #[arg(long, conflicts_with_all = ["append", "patterns", "rounds", "extra_seconds"])]
    report: bool,
    /// Measure nothing: only build and install, which does not need an idle machine
    #[arg(long, conflicts_with = "report")]
    prepare: bool,
    /// Where samples, tables and the components go [default: target/comparison]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Where plots go [default: docs]
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

/// The top of the repository.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("it is in benches/comparison")
}

fn directory(chosen: &Option<PathBuf>, default: &str) -> Result<PathBuf> {
    let path = chosen.clone().unwrap_or_else(|| root().join(default));
    fs::create_dir_all(&path)
        .with_context(|| format!("cannot create {}: choose another directory", path.display()))?;
    Ok(path.canonicalize()?)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let out = directory(&args.out, "target/comparison")?;
    let plots = directory(&args.plots, "docs")?;
    let mut chosen = Section::value_variants().to_vec();
    chosen.retain(|section| args.sections.is_empty() || args.sections.contains(section));
    if args.prepare {
        return measure::prepare(&chosen, &out).map(drop);
    }
    if !args.report {
        let plan = measure::Plan {
            rounds: args.rounds,
            extra: Duration::from_secs(args.extra_seconds),
            append: args.append,
            patterns: args.patterns,
        };
        measure::run(&chosen, &plan, &out)?;
    }

    let (mut verdicts, mut page) = (Vec::new(), String::new());
    for section in chosen {
        let samples = Samples::load(&section.directory(&out))?;
        verdicts.extend(targets::judge(section, &samples));
        if !samples.is_empty() {
            page += &tables::of(section, &samples);
            plots::draw(section, &samples, &plots)?;
        }
    }
    ensure!(!page.is_empty(), "{} has no such samples: run without --report", out.display());
    if !plots::headline(&out, &plots)? {
        eprintln!("headline.svg is not drawn: it needs samples of speed, pressure and programs");
    }
    let (verdicts, file) = (tables::verdicts(&verdicts), out.join("tables.md"));
    let note = if HAS_INTEL { "" } else { WITHOUT_INTEL };
    let page = format!("{}\n## Targets\n\n{note}{verdicts}", page.trim_start());
    fs::write(&file, &page)?;
    println!("{page}\nTables: {}\nPlots: {}", file.display(), plots.display());
    Ok(())
}
