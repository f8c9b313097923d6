//! The targets, and whether the samples meet them.

use crate::programs::{self, Outcome};
use crate::samples::{FEWEST_SAMPLES, PLACEMENTS, Placement, Row, Samples};
use crate::section::{
    BTL_PEERS, CROWDS, LAYERS, OPEN_SOURCE_PEERS, PATTERNS, PEERS, Section, TEAMS, TOUCHED, WAYS,
    crowded, pattern,
};
use crate::{sweep, text};

/// The patterns on which the PML may trail Intel MPI a little, though no open-source peer.
const CLOSE_RACES: [&str; 3] = ["queued", "burst", "funnel"];

pub struct Verdict {
    pub what: String,
    pub target: String,
    pub measured: String,
    /// Whether what was scored meets the target, if anything was.
    pub met: Option<bool>,
    /// Whether everything was scored, both near and far.
    pub complete: bool,
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}
use Bound::{AtLeast, AtMost};

pub fn judge(section: Section, samples: &Samples) -> Vec<Verdict> {
    let mut verdicts = targets(section, samples);
    // The sections that time whole runs show a failure in place of the time.
    if section.has_floors() {
        verdicts.extend(samples.failures().map(|(name, failure)| Verdict {
            what: format!("Runs of {name} in the {} section", section.name()),
            target: "none fails".into(),
            measured: format!("at least one {failure}"),
            met: Some(false),
            complete: true,
        }));
    }
    verdicts
}

fn targets(section: Section, samples: &Samples) -> Vec<Verdict> {
    let (latency, rate) = (&Row::new("latency", 8), &Row::new("rate", 8));
    match section {
        Section::Speed => {
            let over_floor = |layer, most| {
                ratio(format!("8-byte latency over the floor, {layer} layer"), AtMost(most), |p| {
                    let floor = samples.median(layer, p, &Row::floor())?;
                    Some(samples.median(layer, p, latency)? / floor)
                })
            };
            vec![
                leads("PML against the best peer", samples, "PML", PEERS, 1.0, Some(1.5)),
                leads(
                    "PML against the best open-source peer",
                    samples,
                    "PML",
                    OPEN_SOURCE_PEERS,
                    1.1,
                    Some(1.7),
                ),
                leads("BTL against vader and sm", samples, "BTL", BTL_PEERS, 0.95, Some(1.4)),
                over_floor("fragment", 1.1),
                over_floor("message", 1.3),
                ratio("8-byte rate, fragment layer over the best peer".into(), AtLeast(5.0), |p| {
                    samples.lead("fragment", PEERS, p, rate)
                }),
            ]
        }
        Section::Touch => {
            vec![leads("PML against the best peer, `touch`", samples, "PML", PEERS, 1.0, Some(1.5))]
        }
        Section::Habits => [("habits.c", samples), ("habits.c threads", &samples.threaded())]
            .into_iter()
            .flat_map(|(words, samples)| {
                let pml = format!("PML against the best peer, `{words}`");
                let stock = format!("PML against vader and sm, `{words}`");
                let btl = format!("BTL against vader and sm, `{words}`");
                [
                    leads(&pml, samples, "PML", PEERS, 0.95, Some(1.25)),
                    leads(&stock, samples, "PML", BTL_PEERS, 1.0, None),
                    leads(&btl, samples, "BTL", BTL_PEERS, 0.95, None),
                ]
            })
            .collect(),
        Section::Limit => [("", samples), (", `touch`", &samples.ending_in(TOUCHED))]
            .map(|(how, samples)| {
                let what = format!("PML's share of the limit from 16 KiB{how}");
                leads(&what, &samples.of_at_least(16 << 10), "PML", WAYS, 0.85, None)
            })
            .into(),
        Section::Collectives => [("", samples), (", with threads", &samples.threaded())]
            .into_iter()
            .flat_map(|(how, samples)| {
                TEAMS.iter().map(move |team| {
                    let (what, samples) = (
                        format!("Collectives on {}{how}", team.title),
                        samples.ending_in(team.suffix),
                    );
                    leads(&what, &samples, team.own, team.peers, 0.95, Some(team.mean))
                })
            })
            .chain([short_collectives(&samples.ending_in(TEAMS[0].suffix))])
            .collect(),
        Section::Programs => programs::outcomes(samples).iter().map(application).collect(),
        Section::Crowd => {
            let [large, larger] = CROWDS;
            let what = format!("Two busy ranks among {large}, against a job of two");
            let all = leads(&what, samples, &crowded("message", large), &["message"], 0.9, None);
            let shortest = LAYERS.map(|layer| {
                let what = format!("8-byte latency, {larger} ranks over 2, {layer} layer");
                let peer = crowded(layer, larger);
                ratio(what, AtMost(1.1), |p| samples.lead(layer, &[&peer], p, latency))
            });
            [all].into_iter().chain(shortest).collect()
        }
        Section::Iceoryx => Vec::from(LAYERS.map(|layer| {
            let what = format!("8-byte latency, iceoryx2 over the {layer} layer");
            ratio(what, AtLeast(3.0), |p| samples.lead(layer, &["iceoryx2"], p, latency))
        })),
        Section::Sweep => {
            let dips = PLACEMENTS.map(|p| sweep::dips(samples, p));
            let what = "Worst bandwidth over its neighbours'".into();
            let mut verdict = ratio(what, AtLeast(0.7), |p| Some(dips[p as usize].first()?.share));
            let (scored, points) = (dips[0].len() + dips[1].len(), 2 * samples.rows().len());
            verdict.measured += &format!("; {scored} of {points} points scored");
            verdict.complete &= scored == points;
            vec![verdict]
        }
        Section::Pressure => PATTERNS
            .iter()
            .flat_map(|&(_, words)| {
                let race = |whom, peers, least| race(samples, pattern(words), whom, peers, least);
                if CLOSE_RACES.contains(&pattern(words)) {
                    vec![
                        race("the best peer", PEERS, 0.9),
                        race("the best open-source peer", OPEN_SOURCE_PEERS, 1.0),
                    ]
                } else {
                    vec![race("the best peer", PEERS, 1.0)]
                }
            })
            .collect(),
    }
}

/// The worst lead of two ranks in a barrier or a collective of 8 bytes.
fn short_collectives(samples: &Samples) -> Verdict {
    let mut rows = samples.rows();
    rows.retain(|row| row.size <= 8 && row.test != "dup_once");
    ratio("Worst collective of at most 8 bytes on 2 ranks".into(), AtLeast(1.7), |p| {
        let leads = rows.iter().map(|row| samples.lead(TEAMS[0].own, TEAMS[0].peers, p, row));
        leads.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    })
}

/// A target on one figure, near and far.
fn ratio(what: String, bound: Bound, figure: impl Fn(Placement) -> Option<f64>) -> Verdict {
    let figures = PLACEMENTS.map(figure);
    let (target, allowed) = match bound {
        AtLeast(least) => (format!("at least {least:.1}"), least..=f64::INFINITY),
        AtMost(most) => (format!("at most {most:.1}"), 0.0..=most),
    };
    let [near, far] = figures.map(|f| f.map_or("unscored".into(), |f| format!("{f:.2}")));
    Verdict {
        what,
        target,
        measured: format!("near {near}, far {far}"),
        met: figures.iter().flatten().map(|f| allowed.contains(f)).reduce(|a, b| a && b),
        complete: figures.iter().all(Option::is_some),
    }
}

/// A target on the worst lead, and perhaps on the geometric mean, over every row and placement.
/// Leads between twin CPUs count too, where there are any.
fn leads(
    what: &str,
    samples: &Samples,
    own: &str,
    peers: &[&str],
    least: f64,
    least_mean: Option<f64>,
) -> Verdict {
    let (rows, mut leads, mut unscored) = (samples.rows(), Vec::new(), 0);
    for row in &rows {
        let found = [Placement::Near, Placement::Far, Placement::Twin, Placement::Crowded]
            .map(|p| Some((samples.lead(own, peers, p, row)?, p, row)));
        unscored += usize::from(found.iter().all(Option::is_none));
        leads.extend(found.into_iter().flatten());
    }
    let mean = (leads.iter().map(|lead| lead.0.ln()).sum::<f64>() / leads.len() as f64).exp();
    let worst = leads.iter().min_by(|a, b| a.0.total_cmp(&b.0));
    let scored = leads.iter().filter(|lead| samples.placements().contains(&lead.1)).count();
    let cells = samples.placements().len() * rows.len();
    let mean_target = least_mean.map(|mean| format!(", geomean {mean:.2}")).unwrap_or_default();
    Verdict {
        what: what.into(),
        target: format!("worst {least:.2}{mean_target}"),
        measured: worst.map_or(String::new(), |(lead, placement, row)| {
            format!(
                "worst {lead:.2} ({placement} {}), geomean {mean:.2}, unscored {unscored}; \
                 {scored} of {cells} leads",
                text::row(row)
            )
        }),
        // A row that has no lead at all could be the one that misses.
        met: worst
            .map(|worst| worst.0 >= least && least_mean.is_none_or(|least| mean >= least))
            .filter(|met| !met || unscored == 0),
        complete: scored > 0 && scored == cells,
    }
}

/// The PML's time for a pattern, against the fastest peer that gets it right.
fn race(samples: &Samples, pattern: &str, whom: &str, peers: &[&str], least: f64) -> Verdict {
    let times = (samples.seconds("PML", pattern), samples.fastest(peers, pattern));
    let (measured, met) = match (samples.failure("PML", pattern), times) {
        (Some(failure), _) => (format!("the PML {failure}"), Some(false)),
        (None, (Some(own), Some((peer, best)))) => {
            let enough =
                ["PML", peer].iter().all(|n| samples.run_count(n, pattern) >= FEWEST_SAMPLES);
            let measured = format!("{:.2}: {own:.3} s against {best:.3} s for {peer}", best / own);
            (measured, enough.then_some(best / own >= least))
        }
        _ => (String::new(), None),
    };
    let what = format!("PML against {whom}, `{pattern}`");
    Verdict { what, target: format!("at least {least:.1}"), measured, met, complete: met.is_some() }
}

fn application(outcome: &Outcome) -> Verdict {
    let least = outcome.least_lead;
    let (measured, met) = match (outcome.ours, outcome.vader, outcome.lead()) {
        (Err(failure), _, _) => (format!("the site mode {failure}"), Some(false)),
        (_, Err(failure), _) => (format!("vader {failure}"), None),
        (_, _, Some(lead)) => {
            (format!("{lead:.3}"), outcome.has_enough_runs().then_some(lead >= least))
        }
        _ => (String::new(), None),
    };
    let what = format!("Site mode against vader, {}", outcome.title);
    Verdict { what, target: format!("at least {least:.1}"), measured, met, complete: met.is_some() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(section: Section, lines: &[(&str, &str)]) -> Vec<bool> {
        judge(section, &Samples::of(lines)).iter().filter_map(|verdict| verdict.met).collect()
    }

    #[test]
    fn a_loss_between_twins_misses_a_target_that_near_cpus_meet() {
        let near = ["BTL", "vader", "sm"].map(|name| (name, "halo 8 100 ns 70 70"));
        let twin = [
            ("BTL", "halo 8 60 ns 30 30"),
            ("vader", "halo 8 50 ns 30 30"),
            ("sm", "halo 8 70 ns 30 30"),
        ];
        assert_eq!(met(Section::Habits, &near), [true]);
        assert_eq!(met(Section::Habits, &[near, twin].concat()), [false]);
    }

    #[test]
    fn each_size_of_job_has_its_own_target_for_collectives() {
        let (ours, stock) = ("barrier 0 100 ns", "barrier 0 250 ns");
        let runs = [
            ("site-32", ours),
            ("vader-32", stock),
            ("tcp-site-hosts", ours),
            ("tcp-hosts", stock),
        ];
        assert_eq!(met(Section::Collectives, &runs), [false, true]);
    }

    #[test]
    fn the_limit_is_the_best_way_and_binds_only_long_rows() {
        let judged = |long| {
            let slow = WAYS[1..].iter().map(|&way| (way, "latency 16384 900 ns 70 70"));
            let short = WAYS.iter().map(|&way| (way, "latency 4096 10 ns 70 70"));
            let best = (WAYS[0], "latency 16384 100 ns 70 70");
            let rest = [best, ("PML", "latency 4096 900 ns 70 70"), ("PML", long)];
            met(Section::Limit, &slow.chain(short).chain(rest).collect::<Vec<_>>())
        };
        assert_eq!(judged("latency 16384 110 ns 70 70"), [true]);
        assert_eq!(judged("latency 16384 130 ns 70 70"), [false]);
    }

    #[test]
    fn a_failed_run_is_a_miss() {
        assert_eq!(met(Section::Habits, &[("PML-threads", "habits Crashed")]), [false]);
        assert_eq!(met(Section::Programs, &[("site", "gpaw Wrong")]), [false]);
    }

    #[test]
    fn a_close_race_is_judged_against_both_of_its_targets() {
        let runs = [("PML", "burst count=1 1.05 s 5 MiB"), ("UCX", "burst count=1 1 s 5 MiB")];
        assert_eq!(met(Section::Pressure, &runs), [true, false]);
    }
}
