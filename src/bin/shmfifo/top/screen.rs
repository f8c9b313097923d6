//! What `top` draws, and the keys that change it.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Borders, Paragraph};
use shmfifo::inspect::{Rank, Snapshot};

use super::heat;
use super::rates::{Rate, Rates};
use crate::inspect::{measures, report};
use crate::text::{UNAVAILABLE, count, item, size, table, time};

const KEYS: &str = "q quit   m change the map   ↑ ↓ PgUp PgDn scroll the ranks";

/// The columns that a narrow terminal goes without, in the order in which they go.
const SPARE_RANK_COLUMNS: [&str; 8] =
    ["<process", "fragments", "posted", "pid", "stalled", "resident", "in/s", "out/s"];

/// What the map shows, and the pairs are sorted by.
#[derive(Clone, Copy)]
enum Metric {
    Bytes,
    Entries,
    Queued,
}

pub struct Screen {
    pub snapshot: Snapshot,
    /// There are none until the second snapshot.
    rates: Option<Rates>,
    metric: Metric,
    first_rank: usize,
    /// How many ranks were last shown.
    page: usize,
}

impl Screen {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, rates: None, metric: Metric::Bytes, first_rank: 0, page: 1 }
    }

    pub fn update(&mut self, snapshot: Snapshot) {
        self.rates = Rates::between(&self.snapshot, &snapshot);
        self.snapshot = snapshot;
    }

    pub fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char('m') => {
                self.metric =
                    [Metric::Entries, Metric::Queued, Metric::Bytes][self.metric as usize];
            }
            KeyCode::Up => self.first_rank = self.first_rank.saturating_sub(1),
            KeyCode::Down => self.first_rank += 1,
            KeyCode::PageUp => self.first_rank = self.first_rank.saturating_sub(self.page),
            KeyCode::PageDown => self.first_rank += self.page,
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let Rect { width, height, .. } = frame.area();
        let diagnosis = self.diagnosis(width.into());
        let title = textwrap::fill(&report::heading(&self.snapshot), usize::from(width));
        let title = Text::from(title).bold();
        let [heading, ranks, traffic, findings, keys] = Layout::vertical([
            Length(title.height() as u16),
            Length((self.snapshot.ranks.len() as u16 + 2).min((height / 4).max(6))),
            Fill(1),
            Length((diagnosis.height() + 1).min(usize::from(height) * 2 / 5) as u16),
            Length(1),
        ])
        .areas(frame.area());
        frame.render_widget(title, heading);
        self.draw_ranks(frame, ranks);
        self.draw_traffic(frame, traffic);
        let is_cut = diagnosis.height() >= findings.height.into();
        let title = if is_cut { "Diagnosis: `shmfifo inspect` has the rest" } else { "Diagnosis" };
        frame.render_widget(panel(title, diagnosis), findings);
        frame.render_widget(KEYS.dim(), keys);
    }

    fn diagnosis(&self, width: usize) -> Text<'static> {
        if self.snapshot.findings.is_empty() {
            return Text::from(report::HEALTHY).fg(Color::Green);
        }
        let findings =
            self.snapshot.findings.iter().map(|finding| item("- ", &finding.text, width));
        Text::from(findings.collect::<String>()).fg(Color::Red)
    }

    fn draw_ranks(&mut self, frame: &mut Frame, area: Rect) {
        let all = self.snapshot.ranks.len();
        self.page = usize::from(area.height).saturating_sub(2).clamp(1, all);
        self.first_rank = self.first_rank.min(all - self.page);
        let (first, end) = (self.first_rank, self.first_rank + self.page);
        let (title, ranks) = if self.page == all {
            ("Ranks".into(), self.snapshot.ranks.iter().collect())
        } else {
            let title = format!("Ranks, heaviest first: {} to {end} of {all}", first + 1);
            (title, measures::heaviest_ranks(&self.snapshot))
        };
        let titles = [
            "<rank",
            "<state",
            "out/s",
            "in/s",
            "pending",
            "unexpected",
            "posted",
            "resident",
            "fragments",
            "stalled",
            "pid",
            "<process",
        ];
        let rows = ranks[first..end].iter().map(|rank| self.rank_row(rank)).collect();
        frame.render_widget(panel(&title, fitted(&titles, rows, &SPARE_RANK_COLUMNS, area)), area);
    }

    fn rank_row(&self, rank: &Rank) -> Vec<String> {
        let known = |value: Option<String>| value.unwrap_or(UNAVAILABLE.into());
        let (rates, layer) = (self.rates.as_ref(), rank.messages.as_ref());
        vec![
            rank.rank.to_string(),
            measures::state(rank),
            known(rates.map(|rates| size(rates.sent[rank.rank]))),
            known(rates.map(|rates| size(rates.received[rank.rank]))),
            count(rank.pending_sends.now),
            known(layer.map(|layer| size(layer.unexpected.now))),
            known(layer.map(|layer| count(layer.posted_receives))),
            known(rank.process.as_ref().map(|process| size(process.resident.now))),
            count(rank.fragments.now),
            time(rank.stalled_ms),
            known(rank.pid.map(|pid| pid.to_string())),
            measures::name(rank),
        ]
    }

    fn rate(&self, pair: usize) -> Option<Rate> {
        Some(self.rates.as_ref()?.pairs[pair])
    }

    fn value(&self, pair: usize) -> u64 {
        match self.metric {
            Metric::Bytes => self.rate(pair).unwrap_or_default().bytes,
            Metric::Entries => self.rate(pair).unwrap_or_default().entries,
            Metric::Queued => measures::queued(&self.snapshot.pairs[pair]),
        }
    }

    fn draw_traffic(&self, frame: &mut Frame, area: Rect) {
        let (pairs, rows) = (&self.snapshot.pairs, usize::from(area.height).saturating_sub(1));
        let side = rows.saturating_sub(heat::EXTRA_LINES).min(usize::from(area.width) / 4);
        let values = pairs.iter().enumerate().map(|(n, p)| (p.sender, p.receiver, self.value(n)));
        let (title, unit): (_, fn(u64) -> String) = match self.metric {
            Metric::Bytes => ("Bytes a second", size),
            Metric::Entries => ("Entries a second", count),
            Metric::Queued => ("Bytes queued", size),
        };
        let map = match (self.metric, &self.rates) {
            (Metric::Bytes | Metric::Entries, None) => Text::from("measuring"),
            _ => heat::map(self.snapshot.ranks.len(), side, values, unit).into(),
        };
        let [left, right] = Layout::horizontal([Length(map.width().max(22) as u16), Fill(1)])
            .spacing(2)
            .areas(area);
        frame.render_widget(panel(title, map), left);

        let mut order: Vec<_> = (0..pairs.len()).collect();
        order.sort_by_cached_key(|&n| Reverse((self.value(n), measures::queued(&pairs[n]))));
        let row = |&n: &usize| {
            let (pair, rate) = (&pairs[n], self.rate(n));
            vec![
                measures::ends(pair),
                rate.map_or(UNAVAILABLE.into(), |rate| size(rate.bytes)),
                rate.map_or(UNAVAILABLE.into(), |rate| count(rate.entries)),
                size(measures::queued(pair)),
                if pair.is_held_back { "held back".into() } else { String::new() },
            ]
        };
        let titles = ["<pair", "bytes/s", "entries/s", "queued", "<"];
        let rows = order.iter().take(rows).map(row).collect();
        let pairs = fitted(&titles, rows, &["entries/s", "bytes/s"], right);
        frame.render_widget(panel("Pairs", pairs), right);
    }
}

fn panel<'a>(title: &str, text: Text<'a>) -> Paragraph<'a> {
    Paragraph::new(text).block(Block::new().borders(Borders::TOP).title(format!("{title} ").bold()))
}

/// A table with its first line set apart, and without as many `spare` columns as it takes to fit.
fn fitted(titles: &[&str], rows: Vec<Vec<String>>, spare: &[&str], area: Rect) -> Text<'static> {
    let without = |dropped: &[&str]| {
        let kept = || (0..titles.len()).filter(|&n| !dropped.contains(&titles[n]));
        let row = |row: &Vec<String>| kept().map(|n| row[n].clone()).collect();
        table(&Vec::from_iter(kept().map(|n| titles[n])), rows.iter().map(row))
    };
    let fits = |table: &String| Text::from(table.as_str()).width() <= area.width.into();
    let table = (0..spare.len()).map(|n| without(&spare[..n])).find(fits);
    let table = table.unwrap_or_else(|| without(spare));
    let lines = table.lines().map(|line| Line::from(line.to_owned()));
    lines.enumerate().map(|(n, line)| if n == 0 { line.dim() } else { line }).collect()
}
