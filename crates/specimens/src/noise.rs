//! How figures vary on a machine that has not changed.

use std::ops::RangeInclusive;

use cuprobe_record::{Better, Measurement};

/// A kind of variation. All sizes are relative.
#[derive(Clone, Debug)]
pub struct Noise {
    /// The standard deviation between rounds. Each figure has its own, from this range.
    pub spread: RangeInclusive<f64>,
    /// The chance that a round is in a second mode.
    pub jump_chance: f64,
    /// The factor between the modes.
    pub jump: f64,
}

impl Noise {
    /// A kernel timed on the device.
    pub const DEVICE: Self = Self { spread: 0.001..=0.005, jump_chance: 0.0, jump: 1.0 };
    /// A large pinned copy, which now and then has a slow round.
    pub const LINK: Self = Self { spread: 0.003..=0.02, jump_chance: 0.03, jump: 0.85 };
    /// A latency on the host, with a long tail.
    pub const HOST: Self = Self { spread: 0.05..=0.25, jump_chance: 0.05, jump: 1.6 };
    /// A cost that is steady in each process, at one of two levels.
    pub const TWO_MODES: Self = Self { spread: 0.01..=0.03, jump_chance: 0.5, jump: 1.25 };

    /// Normal noise of exactly this spread.
    pub fn normal(spread: f64) -> Self {
        Self { spread: spread..=spread, jump_chance: 0.0, jump: 1.0 }
    }
}

/// The whole run drifts by this share of each figure's spread.
const DRIFT: f64 = 0.4;

/// This share of a round's noise is common to all its figures.
const COMMON: f64 = 0.5;

const SAMPLES: usize = 10;

pub(crate) struct Sampler {
    pub(crate) rounds: usize,
    chance: fastrand::Rng,
    /// Draws what belongs to the machine, so it is the same for every seed.
    character: fastrand::Rng,
    /// What each round adds to all figures, in units of their spread.
    weather: Vec<f64>,
}

impl Sampler {
    pub(crate) fn new(seed: u64, rounds: usize) -> Self {
        let mut chance = fastrand::Rng::with_seed(seed);
        let drift = DRIFT * normal(&mut chance);
        let weather = (0..rounds).map(|_| drift + COMMON * normal(&mut chance)).collect();
        Self { rounds, chance, character: fastrand::Rng::with_seed(0), weather }
    }

    pub(crate) fn figure(&mut self, id: &str, unit: &str, level: f64, noise: Noise) -> Measurement {
        let (least, most) = noise.spread.into_inner();
        let spread = least + (most - least) * self.character.f64();
        let chance = &mut self.chance;
        let rounds = self.weather.iter().map(|weather| {
            let own = (1.0 - COMMON * COMMON).sqrt() * normal(chance);
            let mode = if chance.f64() < noise.jump_chance { noise.jump } else { 1.0 };
            let level = level * mode * (spread * (weather + own)).exp();
            (0..SAMPLES)
                .map(|_| five_digits(level * (0.5 * spread * normal(chance)).exp()))
                .collect()
        });
        Measurement {
            id: id.to_owned(),
            unit: unit.to_owned(),
            better: Better::Higher,
            rounds: rounds.collect(),
            ..Measurement::default()
        }
    }
}

/// A draw from the standard normal distribution, by the Box-Muller transform.
fn normal(chance: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - chance.f64()).ln()).sqrt() * (std::f64::consts::TAU * chance.f64()).cos()
}

fn five_digits(value: f64) -> f64 {
    let scale = 10_f64.powi(4 - value.log10().floor() as i32);
    (value * scale).round() / scale
}
