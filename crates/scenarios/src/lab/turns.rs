//! Sampling several figures in turns, lap after lap.
//!
//! A shared host's speed wanders from one millisecond to the next. Ten samples in a row catch one
//! moment of that, while samples that take turns span all the laps, and at no more cost. The laps
//! also end with their time, which spares a slow figure the ten samples that criterion insists on.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::{Figure, Lab};

const FEWEST_LAPS: usize = 3;
const MOST_LAPS: usize = 10;

/// How long a sample of a brief operation lasts.
const SAMPLE_TIME: Duration = Duration::from_millis(1);

/// A clock that is too coarse for one iteration must not make a sample last for ages.
const MOST_ITERATIONS: u128 = 256;

/// An operation that lasts this long gains nothing from what the one before it left in the caches.
const NEEDS_NO_WARM_UP: Duration = Duration::from_millis(5);

/// A figure whose data has been checked, with its timer.
pub(crate) struct Entrant<'a> {
    figure: Figure,
    timer: Box<dyn FnMut(u64) -> Result<Duration> + 'a>,
    /// What the checked iteration took.
    once: Duration,
    seconds: Vec<f64>,
}

impl<'a> Entrant<'a> {
    /// Runs it once and checks its data now, since the others may write over that later.
    pub(crate) fn new(
        figure: Figure,
        mut timer: impl FnMut(u64) -> Result<Duration> + 'a,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let once = timer(1).and_then(|once| check().map(|()| once));
        let once = once.with_context(|| figure.id().to_owned())?;
        Ok(Self { figure, timer: Box::new(timer), once, seconds: Vec::new() })
    }

    fn take_turn(&mut self) -> Result<()> {
        let once = if self.once < NEEDS_NO_WARM_UP { (self.timer)(1)? } else { self.once };
        let iterations = SAMPLE_TIME.as_nanos().div_ceil(once.as_nanos().max(1));
        let iterations = iterations.min(MOST_ITERATIONS) as u64;
        self.seconds.push((self.timer)(iterations)?.as_secs_f64() / iterations as f64);
        Ok(())
    }
}

impl Lab<'_> {
    /// Samples the figures in turns, and records them.
    pub(crate) fn measure_in_turns(&self, mut entrants: Vec<Entrant>) -> Result<()> {
        let Some(budget) = self.sampler.borrow().time_for_laps() else {
            let alone = |it: Entrant| self.measure(it.figure, it.timer, || Ok(()));
            return entrants.into_iter().try_for_each(alone);
        };
        run_laps(&mut entrants, budget)?;
        entrants.into_iter().for_each(|it| self.record_seconds(it.figure, &it.seconds));
        Ok(())
    }
}

fn run_laps(entrants: &mut [Entrant], budget: Duration) -> Result<()> {
    let start = Instant::now();
    for _ in (0..MOST_LAPS).take_while(|&lap| lap < FEWEST_LAPS || start.elapsed() < budget) {
        for entrant in &mut *entrants {
            entrant.take_turn().with_context(|| entrant.figure.id().to_owned())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// An entrant whose iterations claim to take `each`, and which logs how many it is asked for.
    fn entrant(each: Duration, log: &RefCell<Vec<u64>>) -> Entrant<'_> {
        let timer = move |iterations| {
            log.borrow_mut().push(iterations);
            Ok(each * iterations as u32)
        };
        Entrant::new(Figure::microseconds("f"), timer, || Ok(())).unwrap()
    }

    #[test]
    fn figures_take_turns_and_only_brief_ones_warm_up() {
        let log = RefCell::default();
        let mut entrants = [125, 8000, 0].map(|it| entrant(Duration::from_micros(it), &log));
        assert_eq!(log.take(), [1, 1, 1]);
        run_laps(&mut entrants, Duration::ZERO).unwrap();
        assert_eq!(log.take(), [1, 8, 1, 1, 256].repeat(3));
        assert_eq!(entrants.map(|it| it.seconds), [[125e-6; 3], [8e-3; 3], [0.0; 3]]);
    }

    #[test]
    fn there_are_ten_laps_when_time_allows() {
        let log = RefCell::default();
        let mut entrants = [entrant(SAMPLE_TIME, &log)];
        run_laps(&mut entrants, Duration::MAX).unwrap();
        assert_eq!(entrants[0].seconds.len(), 10);
    }

    #[test]
    fn a_figure_with_wrong_data_cannot_enter() {
        let check = || anyhow::bail!("wrong data");
        let entrant = Entrant::new(Figure::microseconds("f"), |_| Ok(SAMPLE_TIME), check);
        assert_eq!(entrant.err().map(|it| format!("{it:#}")).as_deref(), Some("f: wrong data"));
    }
}
