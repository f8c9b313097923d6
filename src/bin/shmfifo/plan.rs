//! `shmfifo plan`: what a job would cost.

use std::process::ExitCode;

use anyhow::Result;
use shmfifo::Config;
use shmfifo::inspect::Plan;

use crate::text::{self, counted, paragraph, plain, size};

#[derive(clap::Args)]
pub struct Args {
    /// How many ranks
    #[arg(short = 'n', long)]
    ranks: usize,
    /// Print only settings with which the file has at most SIZE bytes, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = shmfifo::parse_size)]
    fit: Option<usize>,
}

pub fn run(&Args { ranks, fit }: &Args) -> Result<ExitCode> {
    let config = Config::from_env()?;
    if let Some(bytes) = fit {
        return text::print(&settings(&Plan::fit(ranks, &config, bytes as u64)?));
    }
    let (dir, free) = Plan::space(&config)?;
    let plan = Plan::new(ranks, &config, free)?;
    let mut output = settings(&plan);
    if let Some(free) = free {
        let room = format!("{} has {} free", plain(&dir.to_string_lossy()), size(free));
        if plan.file > free {
            output += &format!("This does not fit: {room}. Try --fit, or another SHMFIFO_DIR.\n");
        } else if plan != Plan::new(ranks, &config, None)? {
            output += &format!("The defaults have shrunk, because {room}.\n");
        }
    }
    text::print(&[output, file(&plan, ranks as u64), memory(&plan, ranks as u64)].join("\n"))
}

fn settings(plan: &Plan) -> String {
    format!(
        "SHMFIFO_FREE_LIST_LIMIT={} SHMFIFO_POOL_SIZE={} SHMFIFO_FRAGMENT_SIZE={}\n",
        plan.free_list_limit, plan.pool_size, plan.fragment_size
    )
}

fn row(name: &str, bytes: u64, note: &str) -> Vec<String> {
    vec![name.into(), bytes.to_string(), size(bytes), note.into()]
}

fn file(plan: &Plan, ranks: u64) -> String {
    let slots = counted(plan.free_list_limit as u64, "slot");
    let lanes = format!("each has {} of {slots}", counted(ranks, "queue"));
    let fragments = format!("each has {}", counted(plan.fragments, "fragment"));
    let rows = [
        row("header", plan.header, ""),
        row("boards", ranks * plan.board, "each rank's status and counters"),
        row("FIFOs", ranks * plan.fifo, &lanes),
        row("pools", ranks * plan.pool, &fragments),
        row("file", plan.file, "reserved at the start; it never grows"),
    ];
    text::table(&["<The file", "bytes", "", "<"], rows)
}

fn memory(plan: &Plan, ranks: u64) -> String {
    let private = plan.tables + plan.budget;
    let rows = [
        row("segment", plan.file, "shared, but resident in every rank that touches it"),
        row("tables", plan.tables, "with the buffers for messages in pieces"),
        row("budget", plan.budget, "unexpected messages"),
        row("safe", plan.file + private, "the worst case of a safe program"),
        row("loans", plan.loan_ceiling, "only for a program that needs its sends buffered"),
        row("unsafe", plan.file + private + plan.loan_ceiling, "the worst case of any program"),
        row("request", plan.request, "more, for each that the program has not finished"),
    ];
    let job = size(private.saturating_mul(ranks).saturating_add(plan.file));
    let note = format!(
        "The machine holds the segment once, so a safe job takes at most {job} in all, \
         beside its requests and the program's own code and buffers."
    );
    text::table(&["<Each rank", "bytes", "", "<"], rows) + "\n" + &paragraph("", &note)
}
