//! The targets, and whether the samples meet them.

use crate::samples::{FEWEST_SAMPLES, PLACEMENTS, Placement, Row, Samples};
use crate::section::{BTL_PEERS, CROWD, LAYERS, PATTERNS, PEERS, Section, crowded, pattern};
use crate::{sweep, text};

pub struct Verdict {
    pub what: String,
    pub target: String,
    pub measured: String,
    /// Whether what was scored meets the target, if anything was.
    pub met: Option<bool>,
    /// Whether everything was scored, in both placements.
    pub complete: bool,
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}
use Bound::{AtLeast, AtMost};

pub fn judge(section: Section, samples: &Samples) -> Vec<Verdict> {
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
                leads("PML against the best peer", samples, "PML", &PEERS, [1.1, 1.7]),
                leads("BTL against vader and sm", samples, "BTL", &BTL_PEERS, [1.0, 1.4]),
                over_floor("fragment", 1.1),
                over_floor("message", 1.3),
                ratio("8-byte rate, fragment layer over the best peer".into(), AtLeast(5.0), |p| {
                    samples.lead("fragment", &PEERS, p, rate)
                }),
            ]
        }
        Section::Touch => {
            vec![leads("PML against the best peer, `touch`", samples, "PML", &PEERS, [1.0, 1.3])]
        }
        Section::Crowd => Vec::from(LAYERS.map(|layer| {
            let what = format!("8-byte latency, {CROWD} ranks over 2, {layer} layer");
            ratio(what, AtMost(1.1), |p| samples.lead(layer, &[&crowded(layer)], p, latency))
        })),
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
        Section::Allreduce => vec![race(samples, "allreduce", &["vader"])],
        Section::Pressure => {
            PATTERNS.map(|(_, words)| race(samples, pattern(words), &PEERS)).into()
        }
    }
}

/// A target on one figure in each placement.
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

/// A target on the worst lead and the geometric mean, over every row in both placements.
fn leads(what: &str, samples: &Samples, own: &str, peers: &[&str], least: [f64; 2]) -> Verdict {
    let (rows, mut leads, mut unscored) = (samples.rows(), Vec::new(), 0);
    for row in &rows {
        let found = PLACEMENTS.map(|p| Some((samples.lead(own, peers, p, row)?, p, row)));
        unscored += usize::from(found.iter().all(Option::is_none));
        leads.extend(found.into_iter().flatten());
    }
    let mean = (leads.iter().map(|lead| lead.0.ln()).sum::<f64>() / leads.len() as f64).exp();
    let worst = leads.iter().min_by(|a, b| a.0.total_cmp(&b.0));
    let (scored, cells) = (leads.len(), 2 * rows.len());
    Verdict {
        what: what.into(),
        target: format!("worst {:.1}, geomean {:.1}", least[0], least[1]),
        measured: worst.map_or(String::new(), |(lead, placement, row)| {
            format!(
                "worst {lead:.2} ({placement} {}), geomean {mean:.2}, unscored {unscored}; \
                 {scored} of {cells} leads",
                text::row(row)
            )
        }),
        // A row that has no lead at all could be the one that misses.
        met: worst
            .map(|worst| worst.0 >= least[0] && mean >= least[1])
            .filter(|met| !met || unscored == 0),
        complete: scored > 0 && scored == cells,
    }
}

/// The PML's time for a pattern, against the fastest peer that gets it right.
fn race(samples: &Samples, pattern: &str, peers: &[&str]) -> Verdict {
    let times = (samples.seconds("PML", pattern), samples.fastest(peers, pattern));
    let (measured, met) = match (samples.failure("PML", pattern), times) {
        (Some(failure), _) => (format!("the PML {failure}"), Some(false)),
        (None, (Some(own), Some((peer, best)))) => {
            let enough =
                ["PML", peer].iter().all(|n| samples.run_count(n, pattern) >= FEWEST_SAMPLES);
            let measured = format!("{:.2}: {own:.3} s against {best:.3} s for {peer}", best / own);
            (measured, enough.then_some(own <= best))
        }
        _ => (String::new(), None),
    };
    let what = format!("Lead of the PML on `{pattern}`");
    Verdict { what, target: "at least 1.0".into(), measured, met, complete: met.is_some() }
}
