//! Making one round of a figure from several takes of it.

use cuprobe_record::{Better, stats};
use serde::{Deserialize, Serialize};

use super::figure::rounded;

/// Which takes count. Both choices suit a figure that other load on the host can only make worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    /// The one with the best median.
    Best,
    /// The better half, averaged sample by sample. This suits a figure that moves between several
    /// levels. Its best take would be at whichever rare level the round happened to catch, and the
    /// median of all its samples would jump from one common level to another.
    BetterHalf,
}

impl Keep {
    /// The samples of the round.
    pub(crate) fn of(self, mut takes: Vec<Vec<f64>>, better: Better) -> Vec<f64> {
        takes.retain(|take| !take.is_empty());
        let (level, kept): (fn(&[f64]) -> f64, _) = match self {
            Self::Best => (|take| stats::median(take).unwrap_or_default(), 1),
            Self::BetterHalf => (mean, takes.len().div_ceil(2)),
        };
        takes.sort_by(|a, b| level(a).total_cmp(&level(b)));
        if better == Better::Higher {
            takes.reverse();
        }
        takes.truncate(kept);
        let samples = takes.iter().map(Vec::len).min().unwrap_or_default();
        let across_takes = |index| takes.iter().map(|take| take[index]).collect::<Vec<f64>>();
        (0..samples).map(|index| rounded(mean(&across_takes(index)))).collect()
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_takes_are_averaged_sample_by_sample() {
        let takes = vec![vec![5.0, 6.0], vec![9.0, 8.0], vec![], vec![2.0, 1.0], vec![4.0, 4.0]];
        for (keep, better, round) in [
            (Keep::Best, Better::Higher, [9.0, 8.0]),
            (Keep::Best, Better::Lower, [2.0, 1.0]),
            (Keep::BetterHalf, Better::Higher, [7.0, 7.0]),
            (Keep::BetterHalf, Better::Lower, [3.0, 2.5]),
        ] {
            assert_eq!(keep.of(takes.clone(), better), round);
            assert_eq!(keep.of(vec![vec![3.0, 1.0]], better), [3.0, 1.0]);
            assert!(keep.of(vec![vec![]], better).is_empty());
        }
    }

    #[test]
    fn a_burst_of_load_or_of_speed_hardly_moves_the_better_half() {
        let round = |odd_one: f64| {
            let takes = [vec![vec![40.0]; 7], vec![vec![odd_one]]].concat();
            Keep::BetterHalf.of(takes, Better::Higher)
        };
        assert_eq!([round(20.0), round(44.0)], [[40.0], [41.0]]);
    }
}
