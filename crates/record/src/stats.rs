//! Summaries of samples. Values that are infinite or not a number are ignored throughout.

/// The middle value. Absent if there are no values.
pub fn median(values: &[f64]) -> Option<f64> {
    quantile(values, 0.5)
}

/// The value below which the share `q` of the values lie, interpolated between neighbours.
/// Absent if there are no values, or if `q` is not between 0 and 1.
pub fn quantile(values: &[f64], q: f64) -> Option<f64> {
    if !(0.0..=1.0).contains(&q) {
        return None;
    }
    let mut sorted: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let position = sorted.len().checked_sub(1)? as f64 * q;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    let share = position.fract();
    // Weighting each end cannot overflow, as their difference could.
    Some((below * (1.0 - share) + above * share).clamp(below, above))
}

/// The least and the greatest value. Absent if there are no values.
pub fn range(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let points = values.into_iter().filter(|value| value.is_finite()).map(|value| (value, value));
    points.reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}

/// An estimate of the standard deviation around `centre` that a minority of wild values cannot
/// move: the median absolute deviation, scaled to agree with it on normal data.
pub fn robust_deviation(values: &[f64], centre: f64) -> Option<f64> {
    let distances: Vec<f64> = values.iter().map(|value| (value - centre).abs()).collect();
    median(&distances).map(|distance| distance * 1.4826)
}
