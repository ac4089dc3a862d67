//! Deciding whether a figure lies far from the same figure on like GPUs.

use super::Outlier;
use crate::compare::digest::Figure;
use crate::compare::student::Critical;
use crate::compare::{Decision, Digest, FALSE_ALARMS, Threshold};
use crate::{Better, stats};

/// With fewer GPUs than this, there is no telling which one is odd.
pub const MIN_GROUP: usize = 3;

/// What one more machine adds to the degrees of freedom of a robust deviation.
const ROBUST_EFFICIENCY: f64 = 0.37;

/// The degrees of freedom that the floors under a group's spread are worth.
const FLOOR_FREEDOM: f64 = 8.0;

/// Every round of an outlier is at least this share of the alarm's distance from its peers.
const NEAREST_ROUND: f64 = 0.5;

/// How far from its peers a figure has to be to stand out.
pub(super) struct Fence {
    threshold: f64,
    alarm: Critical,
}

impl Fence {
    pub(super) fn new(runs: &[Digest], threshold: Threshold) -> Self {
        let figures = runs.iter().flat_map(|run| &run.scenarios).flat_map(|s| &s.figures);
        let judged = figures.filter(|figure| figure.better != Better::Neither).count();
        Self { threshold: threshold.log(), alarm: Critical::new(FALSE_ALARMS, judged) }
    }

    /// The usual value of a figure and the distance that chance can cover, as logarithms.
    pub(super) fn around(&self, figures: &[Option<&Figure>]) -> Option<(f64, f64)> {
        let (levels, noises): (Vec<f64>, Vec<f64>) = (figures.iter().flatten())
            .filter_map(|figure| Some((figure.median?.ln(), figure.evidence?.all.variance.sqrt())))
            .unzip();
        if levels.len() < MIN_GROUP {
            return None;
        }
        let (usual, count) = (stats::median(&levels)?, levels.len() as f64);
        // Machines cannot be closer to each other than to themselves, and a few can agree by luck.
        let spread = stats::robust_deviation(&levels, usual)?
            .max(stats::quantile(&noises, 0.75)?)
            .max(self.threshold / count.sqrt());
        let reach = self.alarm.at(FLOOR_FREEDOM + ROBUST_EFFICIENCY * count) * spread;
        Some((usual, reach.max(self.threshold)))
    }
}

pub(super) fn outlier<'a>(
    scenario: &'a str,
    figure: &'a Figure,
    usual: f64,
    reach: f64,
) -> Option<Outlier<'a>> {
    let (value, rounds) = (figure.median?, figure.evidence?.all);
    let shift = value.ln() - usual;
    let nearest = if shift > 0.0 { rounds.lowest - usual } else { usual - rounds.highest };
    (shift.abs() > reach && nearest > NEAREST_ROUND * reach).then(|| Outlier {
        scenario,
        id: &figure.id,
        unit: &figure.unit,
        headline: figure.headline,
        value,
        usual: usual.exp(),
        ratio: shift.exp(),
        decision: Decision::of_change(figure.better, shift > 0.0),
    })
}
