//! Draws panels of lines or bars as SVG, two abreast.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::text;

const WIDTH: u32 = 900;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(228, 228, 228);
/// shmfifo is cool and its peers are warm or grey.
const OURS: [(&str, RGBColor); 4] = [
    ("fragment", RGBColor(0, 158, 115)),
    ("message", RGBColor(86, 180, 233)),
    ("PML", RGBColor(0, 84, 170)),
    ("BTL", RGBColor(140, 100, 210)),
];
const THEIRS: [(&str, RGBColor); 5] = [
    ("vader", RGBColor(230, 159, 0)),
    ("sm", RGBColor(150, 110, 70)),
    ("UCX", RGBColor(213, 70, 40)),
    ("MPICH", RGBColor(135, 135, 135)),
    ("Intel", RGBColor(204, 121, 167)),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Logarithmic,
}

pub struct Lines<'a> {
    pub title: String,
    /// Each curve's name, and its sizes and values.
    pub curves: Vec<(&'a str, Vec<(f64, f64)>)>,
}

pub struct Bars<'a> {
    pub title: String,
    pub values: Vec<(&'a str, Option<f64>)>,
    /// What to say in place of a missing value.
    pub missing: &'a str,
}

fn is_ours(name: &str) -> bool {
    OURS.iter().any(|&(ours, _)| ours == name)
}

fn label(name: &str) -> String {
    if is_ours(name) { format!("shmfifo {name}") } else { name.into() }
}

/// A transport's own colour, or else one by position.
fn colour(name: &str, n: usize) -> RGBColor {
    let all = [&OURS[..], &THEIRS].concat();
    all.iter().find(|&&(known, _)| known == name).unwrap_or(&all[3 * n % all.len()]).1
}

fn write(area: &Area, words: &str, at: (i32, i32), side: HPos) -> Result<()> {
    let style = TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));
    Ok(area.draw_text(words, &style, at)?)
}

fn canvas<'a>(file: &'a Path, title: &str, height: u32) -> Result<Area<'a>> {
    let area = SVGBackend::new(file, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    Ok(area.margin(10, 6, 6, 6).titled(title, (FONT, 22))?)
}

/// The panels share their axes and a legend.
pub fn lines(file: &Path, title: &str, scale: Scale, panels: &[Lines; 2]) -> Result<()> {
    let logarithmic = scale == Scale::Logarithmic;
    let place = |&(x, y): &(f64, f64)| (x.log2(), if logarithmic { y.log10() } else { y });
    let points = || panels.iter().flat_map(|panel| &panel.curves).flat_map(|c| &c.1).map(place);
    let Some(low) = points().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))) else { return Ok(()) };
    let high = points().fold(low, |a, b| (a.0.max(b.0), a.1.max(b.1)));
    let heights = if logarithmic { low.1 - 0.1..high.1 + 0.1 } else { 0.0..high.1 * 1.05 };

    let canvas = canvas(file, title, 460)?;
    let (top, legend) = canvas.split_vertically(385);
    for (panel, area) in panels.iter().zip(top.split_evenly((1, 2))) {
        let mut chart = ChartBuilder::on(&area)
            .caption(&panel.title, (FONT, 18))
            .margin(10)
            .margin_right(22)
            .x_label_area_size(24)
            .y_label_area_size(56)
            .build_cartesian_2d(low.0 - 0.3..high.0 + 0.3, heights.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15))
            .x_labels(6)
            .y_labels(if logarithmic { heights.end.ceil() as usize - 1 } else { 8 })
            .x_label_formatter(&|x| text::size(x.exp2().round() as usize))
            .y_label_formatter(&|&y| match scale {
                Scale::Linear => y.to_string(),
                Scale::Logarithmic => text::whole(10f64.powf(y).round() as usize),
            })
            .draw()?;
        for (n, (name, points)) in panel.curves.iter().enumerate().rev() {
            let style = colour(name, n).filled().stroke_width(if is_ours(name) { 3 } else { 2 });
            chart.draw_series(LineSeries::new(points.iter().map(place), style).point_size(2))?;
        }
        if panel.curves.iter().all(|(_, points)| points.is_empty()) {
            write(&area, "too few samples", (WIDTH as i32 / 4, 190), HPos::Center)?;
        }
    }
    let mut x = 20;
    for (n, (name, _)) in panels[0].curves.iter().enumerate() {
        legend.draw(&Rectangle::new([(x, 12), (x + 18, 17)], colour(name, n).filled()))?;
        write(&legend, &label(name), (x + 23, 15), HPos::Left)?;
        x += 38 + 7 * label(name).len() as i32;
    }
    Ok(canvas.present()?)
}

/// Each panel has a scale of its own, from zero, and each bar its figure.
pub fn bars(file: &Path, title: &str, panels: &[Bars]) -> Result<()> {
    const PITCH: i32 = 24;
    const START: i32 = 125;
    const LONGEST: f64 = 255.0;
    if panels.is_empty() {
        return Ok(());
    }
    let height = |pair: &[Bars]| {
        50 + PITCH * pair.iter().map(|panel| panel.values.len()).max().unwrap_or(0) as i32
    };
    let canvas = canvas(file, title, 45 + panels.chunks(2).map(height).sum::<i32>() as u32)?;
    let (mut areas, mut rest) = (Vec::new(), canvas.clone());
    for pair in panels.chunks(2) {
        let (row, below) = rest.split_vertically(height(pair));
        areas.extend(row.split_evenly((1, 2)));
        rest = below;
    }
    for (panel, area) in panels.iter().zip(areas) {
        let area = area.margin(12, 0, 0, 0).titled(&panel.title, (FONT, 18))?;
        let top = panel.values.iter().filter_map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
        for (n, &(name, value)) in panel.values.iter().enumerate() {
            let y = PITCH * n as i32 + 14;
            let end = START + value.map_or(0, |value| (value / top * LONGEST).ceil() as i32);
            area.draw(&Rectangle::new([(START, y - 9), (end, y + 9)], colour(name, n).filled()))?;
            write(&area, &label(name), (START - 8, y), HPos::Right)?;
            write(
                &area,
                &value.map_or(panel.missing.into(), text::number),
                (end + 6, y),
                HPos::Left,
            )?;
        }
    }
    Ok(canvas.present()?)
}
