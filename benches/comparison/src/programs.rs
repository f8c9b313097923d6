//! What the real applications gave in the site mode and over `vader`.

use crate::samples::{FEWEST_SAMPLES, Failure, Samples, median};
use crate::section::{APPLICATIONS, HPCC_FIGURES};

/// An application's wall time, or a figure that it reports.
pub struct Outcome<'a> {
    pub title: String,
    pub unit: &'static str,
    /// The target.
    pub least_lead: f64,
    lower_is_better: bool,
    /// Each run's value in the site mode, unless one of them failed.
    pub ours: Result<&'a [f64], Failure>,
    pub vader: Result<&'a [f64], Failure>,
}

impl Outcome<'_> {
    /// How many times better the site mode's median is than vader's.
    pub fn lead(&self) -> Option<f64> {
        let (ours, vader) = (median(self.ours.ok()?)?, median(self.vader.ok()?)?);
        Some(if self.lower_is_better { vader / ours } else { ours / vader })
    }

    pub fn has_enough_runs(&self) -> bool {
        [self.ours, self.vader].iter().all(|runs| runs.is_ok_and(|r| r.len() >= FEWEST_SAMPLES))
    }
}

/// Every wall time, and then HPCC's own figures.
pub fn outcomes(samples: &Samples) -> Vec<Outcome<'_>> {
    let runs = |transport, application, row| match samples.failure(transport, application) {
        Some(failure) => Err(failure),
        None => Ok(samples.results(transport, row)),
    };
    let times = APPLICATIONS.map(|(name, title, least_lead)| Outcome {
        title: format!("{title}, wall time"),
        unit: "s",
        least_lead,
        lower_is_better: true,
        ours: runs("site", name, name),
        vader: runs("vader", name, name),
    });
    let figures = HPCC_FIGURES.map(|figure| Outcome {
        title: format!("HPCC {}", figure.title),
        unit: figure.unit,
        least_lead: 1.1,
        lower_is_better: figure.lower_is_better,
        ours: runs("site", "hpcc", figure.name),
        vader: runs("vader", "hpcc", figure.name),
    });
    times.into_iter().chain(figures).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNS: [(&str, &str); 6] = [
        ("site", "hpcc 1 s"),
        ("site", "random-access 0.75 GUP/s"),
        ("site", "ring-latency 2 us"),
        ("vader", "hpcc 2 s"),
        ("vader", "random-access 0.25 GUP/s"),
        ("vader", "ring-latency 1 us"),
    ];

    fn leads(lines: &[(&str, &str)]) -> Vec<f64> {
        outcomes(&Samples::of(lines)).iter().filter_map(Outcome::lead).collect()
    }

    #[test]
    fn less_time_and_more_updates_are_leads() {
        assert_eq!(leads(&RUNS), [2.0, 3.0, 0.5]);
    }

    #[test]
    fn one_wrong_result_voids_every_figure_of_its_application() {
        assert!(leads(&[&RUNS[..], &[("site", "hpcc Wrong")]].concat()).is_empty());
    }
}
