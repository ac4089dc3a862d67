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

/// One slow process can move a figure this far, so a run of one round has to be farther out.
const SLOW_PROCESS: f64 = 1.75;

/// A run of one round must also be three times as far out as its group's tail, which begins at this
/// share of the runs, or at the second farthest.
const TAIL: f64 = 0.025;

/// Sets how far from its peers a figure has to be to stand out.
pub(super) struct Fence {
    threshold: f64,
    alarm: Critical,
}

/// Where one figure lies on a group's machines, in logarithms.
pub(super) struct Pack {
    usual: f64,
    /// The distance from the usual value that chance can cover.
    reach: f64,
    /// The same for a run of one round, which cannot show that its figure repeats.
    lone_reach: f64,
}

impl Fence {
    pub(super) fn new(runs: &[Digest], threshold: Threshold) -> Self {
        let figures = runs.iter().flat_map(|run| &run.scenarios).flat_map(|s| &s.figures);
        let judged = figures.filter(|figure| figure.better != Better::Neither).count();
        Self { threshold: threshold.log(), alarm: Critical::new(FALSE_ALARMS, judged) }
    }

    /// Absent if too few machines have the figure.
    pub(super) fn around(&self, figures: &[Option<&Figure>]) -> Option<Pack> {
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
        let reach = reach.max(self.threshold);

        let distances: Vec<f64> = levels.iter().map(|level| (level - usual).abs()).collect();
        let tail = stats::quantile(&distances, 1.0 - TAIL.max(1.0 / (count - 1.0)))?;
        Some(Pack { usual, reach, lone_reach: reach.max(SLOW_PROCESS.ln()).max(3.0 * tail) })
    }
}

impl Pack {
    pub(super) fn outlier<'a>(&self, scenario: &'a str, figure: &'a Figure) -> Option<Outlier<'a>> {
        let (value, rounds) = (figure.median?, figure.evidence?.all);
        let reach = if rounds.count > 1.0 { self.reach } else { self.lone_reach };
        let shift = value.ln() - self.usual;
        let nearest =
            if shift > 0.0 { rounds.lowest - self.usual } else { self.usual - rounds.highest };
        (shift.abs() > reach && nearest > NEAREST_ROUND * reach).then(|| Outlier {
            scenario,
            id: &figure.id,
            unit: &figure.unit,
            headline: figure.headline,
            value,
            usual: self.usual.exp(),
            ratio: shift.exp(),
            decision: Decision::of_change(figure.better, shift > 0.0),
        })
    }
}
