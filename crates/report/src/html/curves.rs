//! Which figures make a curve, and which curves share a chart.

use cuprobe_record::{Run, text};
use maud::{Markup, html};

use super::plot::{Line, Plot};
use super::{COLOURS, Charted, caption};
use crate::gather::gather;

/// The parameter that a curve runs along.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Axis {
    Bytes,
    Threads,
}

/// One series of one run.
struct Curve<'a> {
    /// The run's place among the charted runs.
    run: usize,
    scenario: &'a str,
    series: &'a str,
    unit: &'a str,
    limit: Option<f64>,
    points: Vec<(f64, f64)>,
}

impl Curve<'_> {
    /// What the curves of one chart have in common. The end of a series' name says what is
    /// measured (`h2d`, `p99`), and against threads its beginning says of which call (`sdot`).
    fn quantity(&self, axis: Axis) -> String {
        let (beginning, end) = self.series.rsplit_once('-').unwrap_or(("", self.series));
        match beginning.split_once('-') {
            Some((call, _)) if axis == Axis::Threads => format!("{call} {end}"),
            _ => end.to_owned(),
        }
    }
}

/// One run gets a chart for each quantity, with a line for each series. Several runs get a chart
/// for each series, with a line for each run.
pub(super) fn all(runs: &Charted, axis: Axis) -> Markup {
    let is_comparison = runs.len() > 1;
    let curves = runs.iter().enumerate().flat_map(|(place, (_, run))| curves(place, run, axis));
    let charts = gather(curves, |chart, curve| {
        let first = &chart[0];
        let is_alike = if is_comparison {
            first.series == curve.series
        } else {
            first.quantity(axis) == curve.quantity(axis) && first.limit == curve.limit
        };
        (first.scenario, first.unit) == (curve.scenario, curve.unit)
            && is_alike
            && chart.len() < COLOURS
    });
    html! {
        @if !charts.is_empty() {
            .charts { @for curves in &charts { (chart(curves, runs, axis)) } }
        }
    }
}

fn chart(curves: &[Curve], runs: &Charted, axis: Axis) -> Markup {
    let (first, is_comparison) = (&curves[0], runs.len() > 1);
    let lines = curves.iter().enumerate().map(|(place, curve)| Line {
        name: if is_comparison { runs[curve.run].0 } else { curve.series },
        colour: if is_comparison { curve.run } else { place } % COLOURS,
        points: &curve.points,
        limit: curve.limit,
    });
    let (against, label): (_, fn(f64) -> String) = match axis {
        Axis::Bytes => ("size", |bytes| text::bytes(bytes as u64)),
        Axis::Threads => ("threads", |threads| threads.to_string()),
    };
    let name =
        if is_comparison || curves.len() == 1 { first.series } else { &first.quantity(axis) };
    let title = format!("{name}: {} against {against}", first.unit);
    let plot = Plot { title: &title, unit: first.unit, label, lines: lines.collect() };
    html! { figure { (caption(&title, first.scenario, runs[first.run].1)) (plot) } }
}

fn curves(place: usize, run: &Run, axis: Axis) -> Vec<Curve<'_>> {
    let mut curves = Vec::new();
    for scenario in &run.scenarios {
        let on_curves = scenario.measurements.iter().filter(|figure| figure.series.is_some());
        for figures in
            gather(on_curves, |all, one| (&all[0].series, &all[0].unit) == (&one.series, &one.unit))
        {
            let along = |key: &str| {
                let points = figures.iter().filter_map(|figure| {
                    Some((figure.params.get(key)?.as_f64().filter(|&x| x > 0.0)?, figure.median()?))
                });
                let mut points: Vec<(f64, f64)> = points.collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                // A series may carry both parameters, of which only one varies.
                (points.first().map(|point| point.0) != points.last().map(|point| point.0))
                    .then_some(points)
            };
            let points = along(if axis == Axis::Bytes { "bytes" } else { "threads" });
            curves.extend(points.map(|points| Curve {
                run: place,
                scenario: &scenario.id,
                series: figures[0].series.as_deref().unwrap_or_default(),
                unit: &figures[0].unit,
                limit: figures.iter().find_map(|figure| figure.limit),
                points,
            }));
        }
    }
    curves
}
