//! Critical values of Student's t.

use std::cell::OnceCell;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// More degrees of freedom than this are counted as this many, which errs a little on the safe side.
const MAX_FREEDOM: usize = 100;

/// How many standard errors chance exceeds, in either direction, with a given probability.
/// A comparison asks for the same few values a great many times, so they are kept.
pub(super) struct Critical {
    chance: f64,
    by_freedom: [OnceCell<f64>; MAX_FREEDOM],
}

impl Critical {
    /// Divides `chance` between `tests` tests (Bonferroni), which holds however they are related.
    pub(super) fn new(chance: f64, tests: usize) -> Self {
        let by_freedom = std::array::from_fn(|_| OnceCell::new());
        Self { chance: chance / tests.max(1) as f64, by_freedom }
    }

    pub(super) fn at(&self, freedom: f64) -> f64 {
        let freedom = (freedom.round() as usize).clamp(1, MAX_FREEDOM);
        *self.by_freedom[freedom - 1].get_or_init(|| {
            if freedom == 1 {
                // statrs loses its accuracy far out in this tail, which has a closed form.
                return (std::f64::consts::FRAC_PI_2 * self.chance).tan().recip();
            }
            let student = StudentsT::new(0.0, 1.0, freedom as f64).expect("freedom is positive");
            -student.inverse_cdf(self.chance / 2.0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_agree_with_the_printed_tables() {
        for (chance, freedom, printed) in
            [(0.05, 1.0, 12.706), (0.05, 8.0, 2.306), (0.001, 4.0, 8.610), (0.001, 20.0, 3.850)]
        {
            let computed = Critical::new(chance, 1).at(freedom);
            assert!((computed - printed).abs() < 1e-3, "{computed} is not {printed}");
        }
    }

    #[test]
    fn far_tails_are_accurate() {
        for tests in [1, 300, 500_000, 5_000_000] {
            let critical = Critical::new(0.05, tests);
            for freedom in (1..=MAX_FREEDOM).map(|freedom| freedom as f64) {
                let chance =
                    2.0 * StudentsT::new(0.0, 1.0, freedom).unwrap().sf(critical.at(freedom));
                let error = chance * tests as f64 / 0.05 - 1.0;
                assert!(error.abs() < 1e-3, "{tests} tests, {freedom} degrees: off by {error}");
            }
        }
    }
}
