//! The Markdown tables.

use crate::measure::OUT_OF_THE_RACE;
use crate::programs;
use crate::samples::{FEWEST_SAMPLES, Failure, PLACEMENTS, Placement, Row, Samples, median};
use crate::section::{
    BTL_PEERS, PATTERNS, PEERS, Section, TEAMS, TOUCHED, WAYS, pattern, pml_and_peers,
};
use crate::sweep;
use crate::targets::Verdict;
use crate::text::{self, number, table};

const DIPS_SHOWN: usize = 5;

pub fn verdicts(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().map(|verdict| {
        let result = match (verdict.met, verdict.complete) {
            (None, _) => "unscored",
            (Some(false), _) => "missed",
            (Some(true), false) => "met where scored",
            (Some(true), true) => "met",
        };
        [&verdict.what, &verdict.target, &verdict.measured, result].map(String::from).into()
    });
    table(&["What", "Target", "Measured", "Result"], 4, rows)
}

pub fn of(section: Section, samples: &Samples) -> String {
    let jobs = section.jobs();
    let mut names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
    let small = [Row::floor(), Row::new("latency", 8)];
    let (title, body) = match section {
        Section::Speed => {
            let placements = placements(samples, &[("PML", PEERS), ("BTL", BTL_PEERS)]);
            ("Speed", placements.iter().map(|&p| speed(samples, &names, p)).collect())
        }
        Section::Touch => ("Every byte written and read", against_best(samples, "PML", PEERS)),
        Section::Habits => ("Habits of applications", habits(samples)),
        Section::Limit => ("The limit", limit(samples)),
        Section::Collectives => ("Collectives", collectives(samples)),
        Section::Programs => ("Whole programs", applications(samples)),
        Section::Crowd => {
            names.sort();
            let rows: Vec<_> = [Row::floor()].into_iter().chain(samples.rows()).collect();
            ("Large jobs, with two ranks active", near_and_far(samples, &names, &rows))
        }
        Section::Iceoryx => ("iceoryx2", near_and_far(samples, &names, &small)),
        Section::Sweep => ("Sizes and alignments", dips(samples)),
        Section::Pressure => ("Pressure", pressure(samples)),
    };
    format!("\n## {title}\n{body}")
}

fn label(row: &Row) -> String {
    format!("{}, {}", text::row(row), row.unit())
}

fn figure(samples: &Samples, name: &str, placement: Placement, row: &Row) -> String {
    let format =
        |v: f64| if row.unit() == "ns" { text::whole(v.round() as usize) } else { number(v) };
    samples.median(name, placement, row).map(format).unwrap_or_default()
}

fn lead(samples: &Samples, own: &str, peers: &[&str], placement: Placement, row: &Row) -> String {
    let lead = samples.lead(own, peers, placement, row).filter(|_| *row != Row::floor());
    lead.map(number).unwrap_or_default()
}

/// The usual placements, and twin too if any of these transports has a lead there over its peers.
fn placements(samples: &Samples, contests: &[(&str, &[&str])]) -> Vec<Placement> {
    let has_twins = samples.rows().iter().any(|row| {
        contests.iter().any(|(own, peers)| samples.lead(own, peers, Placement::Twin, row).is_some())
    });
    samples.placements().iter().copied().chain(has_twins.then_some(Placement::Twin)).collect()
}

fn speed(samples: &Samples, names: &[&str], placement: Placement) -> String {
    let leads = [("message", PEERS), ("PML", PEERS), ("BTL", BTL_PEERS)];
    let rows = [Row::floor()].into_iter().chain(samples.rows()).map(|row| {
        let figures = names.iter().map(|name| figure(samples, name, placement, &row));
        let leads = leads.map(|(own, peers)| lead(samples, own, peers, placement, &row));
        [label(&row)].into_iter().chain(figures).chain(leads).collect()
    });
    let heads = [&["Row"], names, &["message lead", "PML lead", "BTL lead"]].concat();
    format!("\n### {}\n\n{}", placement.title(), table(&heads, 1, rows))
}

/// Our figure, the best peer's with its name, and the lead, with the placements side by side.
fn against_best(samples: &Samples, own: &str, peers: &[&str]) -> String {
    let placements = placements(samples, &[(own, peers)]);
    let rows = samples.rows().into_iter().map(|row| {
        let cells = placements.iter().flat_map(|&p| {
            let against = |&peer| Some((samples.lead(own, &[peer], p, &row)?, peer));
            let leads: Option<Vec<_>> = peers.iter().map(against).collect();
            let best = leads.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0));
            let best = best.map(|(_, peer)| format!("{} {peer}", figure(samples, peer, p, &row)));
            let lead = lead(samples, own, peers, p, &row);
            [figure(samples, own, p, &row), best.unwrap_or_default(), lead]
        });
        [label(&row)].into_iter().chain(cells).collect()
    });
    let ours: Vec<_> = placements.iter().map(|p| format!("{}: {own}", p.title())).collect();
    let heads = ours.iter().flat_map(|ours| [ours, "best peer", "lead"]);
    format!("\n{}", table(&["Row"].into_iter().chain(heads).collect::<Vec<_>>(), 1, rows))
}

fn habits(samples: &Samples) -> String {
    let (threaded, mut text) = (samples.threaded(), String::new());
    for (own, peers) in [("PML", PEERS), ("BTL", BTL_PEERS)] {
        for (samples, how) in [(samples, ""), (&threaded, ", with threads")] {
            text += &format!("\n### {own}{how}\n{}", against_best(samples, own, peers));
        }
    }
    text
}

fn limit(samples: &Samples) -> String {
    let [untouched, touched] =
        [samples, &samples.ending_in(TOUCHED)].map(|samples| against_best(samples, "PML", WAYS));
    format!(
        "\nThe peers are the bare ways, so a lead is our share of the limit.\n{untouched}\n\
         ### With every byte written and read\n{touched}"
    )
}

fn collectives(samples: &Samples) -> String {
    let (threaded, mut text) = (samples.threaded(), String::new());
    for team in TEAMS {
        for (samples, how) in [(samples, ""), (&threaded, ", with threads")] {
            let table = against_best(&samples.ending_in(team.suffix), team.own, team.peers);
            text += &format!("\n### {}{how}\n{table}", team.title);
        }
    }
    text
}

fn applications(samples: &Samples) -> String {
    let cell = |runs: Result<&[f64], Failure>| match runs {
        Err(failure) => failure.to_string(),
        Ok(values) => median(values).map_or(String::new(), |middle| {
            let ends = [f64::min, f64::max].map(|pick| values.iter().copied().fold(middle, pick));
            let [middle, low, high] = [middle, ends[0], ends[1]].map(text::precise);
            format!("{middle} ({low}–{high})")
        }),
    };
    let rows = programs::outcomes(samples).into_iter().map(|outcome| {
        let label = format!("{}, {}", outcome.title, outcome.unit);
        let lead = outcome.lead().map(number).unwrap_or_default();
        vec![label, cell(outcome.ours), cell(outcome.vader), lead]
    });
    let table = table(&["Row", "site mode", "vader", "lead"], 1, rows);
    format!(
        "\nOn two ranks, unless it says otherwise: the median, and the range of the runs.\n\n{table}"
    )
}

fn near_and_far(samples: &Samples, names: &[&str], rows: &[Row]) -> String {
    let rows = rows.iter().map(|row| {
        let cell = |name: &&str| match PLACEMENTS.map(|p| figure(samples, name, p, row)) {
            [near, far] if near.is_empty() && far.is_empty() => String::new(),
            both => both.map(|cell| if cell.is_empty() { "-".into() } else { cell }).join(" / "),
        };
        [label(row)].into_iter().chain(names.iter().map(cell)).collect()
    });
    format!("\n{}", table(&[&["Near / far"], names].concat(), 1, rows))
}

fn dips(samples: &Samples) -> String {
    let rows = PLACEMENTS.into_iter().flat_map(|p| {
        sweep::dips(samples, p).into_iter().take(DIPS_SHOWN).map(move |dip| {
            let (size, share) = (text::size(dip.row.size), number(dip.share));
            vec![p.to_string(), dip.row.test, size, number(dip.value), dip.neighbour, share]
        })
    });
    let heads = ["Placement", "Source/destination offset", "Size", "GB/s", "Neighbour", "Share"];
    format!("\nThe points furthest below a neighbour:\n\n{}", table(&heads, 2, rows))
}

fn run(samples: &Samples, name: &str, pattern: &str) -> String {
    let Some(seconds) = samples.seconds(name, pattern) else {
        return samples.failure(name, pattern).map(|failure| failure.cell()).unwrap_or_default();
    };
    let growth = samples.growth(name, pattern).map(|mib| format!(", {} MiB", number(mib)));
    let mark = if samples.run_count(name, pattern) < FEWEST_SAMPLES { " †" } else { "" };
    format!("{seconds:.3} s{}{mark}", growth.unwrap_or_default())
}

fn pressure(samples: &Samples) -> String {
    let names = pml_and_peers();
    let rows = PATTERNS.map(|(ranks, words)| {
        let runs = names.iter().map(|name| run(samples, name, pattern(words)));
        [format!("`{words}`"), ranks.to_string()].into_iter().chain(runs).collect()
    });
    format!(
        "\nTime, and the growth of the worst rank's peak resident memory:\n\n{}\n\
         † Fewer than {FEWEST_SAMPLES} runs. A peer that takes over {OUT_OF_THE_RACE} times the \
         fastest peer's time is not run again.\n",
        table(&[&["Pattern", "Ranks"], &names[..]].concat(), 1, rows)
    )
}
