//! Deciding whether a figure changed.

use std::fmt;

use serde::Serialize;

use super::FALSE_ALARMS;
use super::digest::Figure;
use super::rounds::{Evidence, Rounds};
use super::student::Critical;
use crate::Better;

/// A comparison of fewer figures is held to the standard for this many: 1% for each.
const MIN_PAIRS: usize = 5;

/// The most that a figure's rounds may spread for its level to count as sharp.
const SHARP_SPREAD: f64 = 0.015;

/// A figure's kin are this many neighbours in size on each side, at most a factor of two away.
const KIN_REACH: usize = 6;

/// A figure that is this many times steadier than its kin is evidently not of their kind.
const MAX_BORROWED_SPREAD: f64 = 10.0;

/// Kin add at most this many degrees of freedom for each of a figure's own.
const MAX_BORROWED_FREEDOM: f64 = 1.5;

/// The smallest effect that matters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Threshold(f64);

impl Threshold {
    /// Absent unless the percentage is positive and finite.
    pub fn from_percent(percent: f64) -> Option<Self> {
        (percent.is_finite() && percent > 0.0).then_some(Self(percent))
    }

    /// The natural logarithm of the smallest ratio that matters.
    pub fn log(self) -> f64 {
        (self.0 / 100.0).ln_1p()
    }
}

impl Default for Threshold {
    fn default() -> Self {
        Self(5.0)
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// What can be said of a figure in one run against the same figure in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub enum Decision {
    /// It moved the bad way, by more than the threshold and more than chance explains.
    Worse,
    /// It moved the good way, likewise.
    Better,
    /// It moved likewise, and has no good or bad way.
    Changed,
    /// It is within the threshold.
    Same,
    /// The rounds are too few or too scattered to say.
    Unclear,
    /// Its unit, direction or parameters differ.
    DifferentConditions,
    /// Its scenario's method differs.
    DifferentRevision,
    /// Its scenario failed, crashed or timed out in one of the runs.
    Failed,
    /// Its scenario was skipped in one of the runs.
    Skipped,
    /// One of the runs does not have it.
    Missing,
}

impl Decision {
    /// Whether the figure is known to have moved.
    pub fn is_change(self) -> bool {
        matches!(self, Self::Worse | Self::Better | Self::Changed)
    }

    pub(super) fn of_change(better: Better, rose: bool) -> Self {
        match (better, rose) {
            (Better::Neither, _) => Self::Changed,
            (Better::Higher, true) | (Better::Lower, false) => Self::Better,
            (Better::Higher, false) | (Better::Lower, true) => Self::Worse,
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Worse => "worse",
            Self::Better => "better",
            Self::Changed => "changed",
            Self::Same => "same",
            Self::Unclear => "unclear",
            Self::DifferentConditions => "different-conditions",
            Self::DifferentRevision => "different-revision",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Missing => "missing",
        })
    }
}

impl From<Decision> for String {
    fn from(decision: Decision) -> Self {
        decision.to_string()
    }
}

/// One figure as the baseline and another run measured it, under the same conditions.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub(super) baseline: &'a Figure,
    pub(super) other: &'a Figure,
}

impl Pair<'_> {
    fn log_ratio(&self) -> Option<f64> {
        let log = |figure: &Figure| figure.evidence.and(figure.median).map(f64::ln);
        Some(log(self.other)? - log(self.baseline)?)
    }

    /// Some figures take one of two levels in each process, and by luck one run gets mostly the one
    /// and the next mostly the other. With strays set aside, that would pass for a change. It gives
    /// itself away by a stray at the other run's level, which can be told only if levels are sharp.
    fn may_have_two_modes(&self, spread: f64) -> bool {
        let strays_to = |from: &Figure, to: &Figure| {
            let distance = from.evidence?.stray? - to.evidence?.typical.mean;
            Some(distance.abs() < SHARP_SPREAD + 3.0 * spread)
        };
        spread > SHARP_SPREAD
            || strays_to(self.baseline, self.other) == Some(true)
            || strays_to(self.other, self.baseline) == Some(true)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Judgement {
    pub(super) decision: Decision,
    pub(super) ratio: Option<f64>,
    pub(super) interval: Option<[f64; 2]>,
}

pub(super) struct Judge {
    threshold: f64,
    interval: Critical,
    alarm: Critical,
}

impl Judge {
    /// A judge for a comparison that has this many pairs in all.
    pub(super) fn new(threshold: Threshold, pairs: usize) -> Self {
        Self {
            threshold: threshold.log(),
            interval: Critical::new(0.05, 1),
            alarm: Critical::new(FALSE_ALARMS, pairs.max(MIN_PAIRS)),
        }
    }

    /// Judges the pairs of one scenario, which lend each other what they know about noise.
    pub(super) fn scenario(&self, pairs: &[Pair]) -> Vec<Judgement> {
        let all = shifts(pairs, |evidence| evidence.all);
        let typical = shifts(pairs, |evidence| evidence.typical);
        let judge = |(pair, shifts): (&Pair, _)| match shifts {
            (Some(all), Some(typical)) => self.figure(pair, all, typical),
            _ => without_interval(pair),
        };
        pairs.iter().zip(all.into_iter().zip(typical)).map(judge).collect()
    }

    fn figure(&self, pair: &Pair, all: Shift, typical: Shift) -> Judgement {
        let change =
            |shift: Shift| (Decision::of_change(pair.other.better, shift.mean > 0.0), shift);
        let (decision, shift) = if self.is_change(all) {
            change(all)
        } else if self.is_same(all) {
            (Decision::Same, all)
        } else if self.is_same(typical) {
            (Decision::Same, typical)
        } else if self.is_change(typical) && !pair.may_have_two_modes(typical.spread) {
            change(typical)
        } else {
            (Decision::Unclear, all)
        };
        let interval = Some(self.bounds(shift).map(f64::exp));
        Judgement { decision, ratio: Some(shift.median.exp()), interval }
    }

    fn is_same(&self, shift: Shift) -> bool {
        self.bounds(shift).iter().all(|bound| bound.abs() <= self.threshold)
    }

    fn is_change(&self, shift: Shift) -> bool {
        let [low, high] = self.bounds(shift);
        let matters = low > self.threshold || high < -self.threshold;
        matters && shift.mean.abs() > self.alarm.at(shift.freedom) * shift.error_with_drift()
    }

    /// The interval of the mean shift, widened if need be to hold the ratio that is shown.
    fn bounds(&self, shift: Shift) -> [f64; 2] {
        let margin = self.interval.at(shift.freedom) * shift.spread * shift.weight.sqrt();
        [(shift.mean - margin).min(shift.median), (shift.mean + margin).max(shift.median)]
    }
}

/// One round gives a ratio and no more. Zero and negative figures do not even have that, so only an
/// exact match says anything of them.
fn without_interval(pair: &Pair) -> Judgement {
    let ratio = pair.log_ratio().map(f64::exp);
    let is_exact =
        pair.baseline.constant.is_some() && pair.baseline.constant == pair.other.constant;
    let decision = if is_exact && ratio.is_none() { Decision::Same } else { Decision::Unclear };
    Judgement { decision, ratio, interval: None }
}

/// The logarithm of a ratio, and its noise.
#[derive(Clone, Copy)]
struct Shift {
    mean: f64,
    median: f64,
    /// The standard deviation of one round.
    spread: f64,
    /// The variance of `mean`, in units of one round's variance.
    weight: f64,
    freedom: f64,
}

impl Shift {
    /// Absent unless both runs have two rounds: one slow process looks just like a slow machine.
    fn new(pair: &Pair, choose: fn(Evidence) -> Rounds) -> Option<Self> {
        let (a, b) = (choose(pair.baseline.evidence?), choose(pair.other.evidence?));
        if a.count < 2.0 || b.count < 2.0 {
            return None;
        }
        // Welch's test, which does not take the two machines to be equally steady.
        let weight = a.count.recip() + b.count.recip();
        let (of_a, of_b) = (a.variance / a.count, b.variance / b.count);
        let doubt = of_a.powi(2) / (a.count - 1.0) + of_b.powi(2) / (b.count - 1.0);
        let (variance, freedom) = ((of_a + of_b) / weight, (of_a + of_b).powi(2) / doubt);
        let median = pair.log_ratio()?;
        Some(Self { mean: b.mean - a.mean, median, spread: variance.sqrt(), weight, freedom })
    }

    /// The standard error, allowing that all rounds of a run drift together, which they cannot
    /// show. The allowance for each run is a share of the variance between rounds: a tenth for
    /// steady figures, rising to a half for noisy ones, which depend on the host's load.
    fn error_with_drift(self) -> f64 {
        let drift = (self.spread / 0.08).clamp(0.1, 0.5);
        self.spread * (self.weight + 2.0 * drift).sqrt()
    }
}

/// Among hundreds of noisy figures, some have a few rounds that agree by luck. So a figure is not
/// believed to be steadier than its kin, the figures of the same unit and about the same size.
/// In return, its spread rests on more than its own rounds.
fn shifts(pairs: &[Pair], choose: fn(Evidence) -> Rounds) -> Vec<Option<Shift>> {
    struct Relative<'a> {
        index: usize,
        unit: &'a str,
        size: f64,
        shift: Shift,
    }

    let mut family = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        if let (Some(size), Some(shift)) = (pair.baseline.median, Shift::new(pair, choose)) {
            family.push(Relative { index, unit: &pair.baseline.unit, size, shift });
        }
    }
    family.sort_by(|a, b| a.unit.cmp(b.unit).then(a.size.total_cmp(&b.size)));

    let mut shifts = vec![None; pairs.len()];
    for (place, &Relative { index, unit, size, shift }) in family.iter().enumerate() {
        let near = place.saturating_sub(KIN_REACH)..family.len().min(place + KIN_REACH + 1);
        let is_kin = |kin: &&Relative| kin.unit == unit && (0.5..=2.0).contains(&(kin.size / size));
        let mut spreads: Vec<f64> =
            family[near].iter().filter(is_kin).map(|kin| kin.shift.spread).collect();
        spreads.sort_unstable_by(f64::total_cmp);
        let others = spreads.len() - 1;
        let spread = spreads[others / 2].clamp(shift.spread, shift.spread * MAX_BORROWED_SPREAD);
        // Kin were measured in the same few processes, which bounds what they can add.
        let freedom = shift.freedom + (MAX_BORROWED_FREEDOM * shift.freedom).min(others as f64);
        shifts[index] = Some(Shift { spread, freedom, ..shift });
    }
    shifts
}
