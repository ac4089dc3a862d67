//! What a figure's rounds say about its level and its noise.
//!
//! Samples from one process are not independent, so each round counts once, by its median. All of
//! it is in natural logarithms, where a difference is a ratio and a spread is relative.

use crate::{Measurement, stats};

/// No clock is trusted to repeat more closely than this.
const MIN_SPREAD: f64 = 0.001;

/// A round is a stray when it lies this many of the other rounds' standard deviations from them.
const STRAY_DISTANCE: f64 = 5.0;

/// With fewer rounds than this, there is no telling which one is the stray.
const ROUNDS_TO_TELL_A_STRAY: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rounds {
    pub(super) count: f64,
    pub(super) mean: f64,
    /// The variance of one round: what was seen between rounds, or what the scatter within them
    /// predicts, whichever is more.
    pub(super) variance: f64,
    pub(super) lowest: f64,
    pub(super) highest: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    pub(super) all: Rounds,
    /// The same, without the one stray round if there is one.
    pub(super) typical: Rounds,
    /// The level of that round.
    pub(super) stray: Option<f64>,
}

impl Evidence {
    /// Absent unless every round's median is positive, since only then is there a ratio.
    pub(super) fn of(measurement: &Measurement) -> Option<Self> {
        let sampled = measurement.rounds.iter().filter(|samples| !samples.is_empty());
        let mut rounds = sampled.map(|samples| Round::of(samples)).collect::<Option<Vec<_>>>()?;
        rounds.sort_by(|a, b| a.level.total_cmp(&b.level));
        let all = Rounds::of(&rounds)?;
        let (stray, typical) = split_off_stray(&rounds).unzip();
        Some(Self { all, typical: typical.unwrap_or(all), stray })
    }
}

fn split_off_stray(sorted: &[Round]) -> Option<(f64, Rounds)> {
    if sorted.len() < ROUNDS_TO_TELL_A_STRAY {
        return None;
    }
    [sorted.split_first()?, sorted.split_last()?].into_iter().find_map(|(extreme, rest)| {
        let rest = Rounds::of(rest)?;
        let is_stray = (extreme.level - rest.mean).abs() > STRAY_DISTANCE * rest.variance.sqrt();
        is_stray.then_some((extreme.level, rest))
    })
}

impl Rounds {
    fn of(sorted: &[Round]) -> Option<Self> {
        let (lowest, highest) = (sorted.first()?.level, sorted.last()?.level);
        let count = sorted.len() as f64;
        let mean = sorted.iter().map(|round| round.level).sum::<f64>() / count;
        let squares: f64 = sorted.iter().map(|round| (round.level - mean).powi(2)).sum();
        let between = squares / (count - 1.0).max(1.0);
        let within = sorted.iter().map(|round| round.variance).sum::<f64>() / count;
        let variance = between.max(within).max(MIN_SPREAD.powi(2));
        Some(Self { count, mean, variance, lowest, highest })
    }
}

struct Round {
    level: f64,
    /// The variance of the median, from the scatter of the samples.
    variance: f64,
}

impl Round {
    fn of(samples: &[f64]) -> Option<Self> {
        let median = stats::median(samples).filter(|&median| median > 0.0)?;
        // The cap keeps wild samples from overflowing: 100% is already hopelessly noisy.
        let spread = (stats::robust_deviation(samples, median)? / median).min(1.0);
        let variance = std::f64::consts::FRAC_PI_2 * spread.powi(2) / samples.len() as f64;
        Some(Self { level: median.ln(), variance })
    }
}
