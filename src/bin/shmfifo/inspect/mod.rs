//! `shmfifo inspect`: a snapshot as tables, JSON or a graph.

mod dot;
mod graph;
pub mod measures;
mod point;
pub mod report;
mod svg;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::graph::Graph;
use crate::source::Source;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A rank's or launcher's process ID, a segment, or a saved snapshot [default: your jobs]
    #[arg(value_name = "PID|FILE")]
    source: Option<PathBuf>,
    /// Show every rank, pair and queue, not only the heaviest
    #[arg(long)]
    all: bool,
    /// Print the whole snapshot as JSON, which `inspect` and `diff` can read
    #[arg(long, group = "format")]
    json: bool,
    /// Print the message-queue graph for Graphviz
    #[arg(long, group = "format")]
    dot: bool,
    /// Print the message-queue graph as a picture
    #[arg(long, group = "format")]
    svg: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let source = args.source.as_deref();
    let snapshot = || Source::one(source)?.snapshot();
    text::print(&if args.json {
        snapshot()?.to_json()
    } else if args.dot {
        dot::draw(&Graph::new(&snapshot()?, args.all))
    } else if args.svg {
        svg::draw(&Graph::new(&snapshot()?, args.all))
    } else {
        let report = |source: Source| Ok(report::report(&source.snapshot()?, args.all));
        Source::all(source)?.into_iter().map(report).collect::<Result<Vec<_>>>()?.join("\n\n")
    })
}
