//! Descriptions of what is about to be measured or observed.

use criterion::Throughput;
use cuprobe_record::{Better, Machine, Measurement, Observation, Tally};
use serde_json::Value;

use crate::instruments::limits;

/// A measurement before its samples are in.
#[derive(Clone)]
pub(crate) struct Figure {
    measurement: Measurement,
    scale: Scale,
    /// A second figure from the same times.
    twin: Option<Box<Figure>>,
    pub(super) keeps_best_take: bool,
}

/// How a time becomes a value.
#[derive(Clone, Copy)]
enum Scale {
    /// This much is done in that time, and the value is billions a second.
    Rate(u64),
    /// The value is the time in seconds, times this.
    Time(f64),
}

/// What one launch of a kernel must do at the least.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// Bytes read from device memory, plus bytes written.
    pub(crate) bytes: usize,
    /// Floating-point operations. A fused multiply-add is two.
    pub(crate) flops: usize,
}

impl Figure {
    /// A value that is recorded as it is.
    pub(crate) fn new(id: impl Into<String>, unit: &str, better: Better) -> Self {
        let measurement =
            Measurement { id: id.into(), unit: unit.into(), better, ..Default::default() };
        Self { measurement, scale: Scale::Time(1.0), twin: None, keeps_best_take: false }
    }

    /// A value that describes a behaviour, and is never better or worse.
    pub(crate) fn fact(id: impl Into<String>, unit: &str) -> Self {
        Self::new(id, unit, Better::Neither)
    }

    /// GB/s, where one iteration moves `bytes`.
    pub(crate) fn bandwidth(id: impl Into<String>, bytes: usize) -> Self {
        Self { scale: Scale::Rate(bytes as u64), ..Self::new(id, "GB/s", Better::Higher) }
            .param("bytes", bytes)
    }

    /// GFLOP/s, where one iteration does `flops` operations.
    pub(crate) fn flops(id: impl Into<String>, flops: usize) -> Self {
        Self { scale: Scale::Rate(flops as u64), ..Self::new(id, "GFLOP/s", Better::Higher) }
            .param("flops", flops)
    }

    /// A kernel's GB/s and, if it computes, its GFLOP/s, each beside the GPU's limit.
    pub(crate) fn kernel(id: &str, work: Work, machine: &Machine) -> Self {
        let flops = Self::flops(format!("{id}-flops"), work.flops).limit(limits::fp32(machine));
        let twin = (work.flops > 0).then(|| Box::new(flops));
        Self { twin, ..Self::bandwidth(id, work.bytes).limit(limits::memory(machine)) }
    }

    pub(crate) fn microseconds(id: impl Into<String>) -> Self {
        Self { scale: Scale::Time(1e6), ..Self::new(id, "µs", Better::Lower) }
    }

    pub(crate) fn nanoseconds(id: impl Into<String>) -> Self {
        Self { scale: Scale::Time(1e9), ..Self::new(id, "ns", Better::Lower) }
    }

    /// Says that one iteration is `count` of the thing measured.
    pub(crate) fn per(self, count: usize) -> Self {
        let scale = match self.scale {
            Scale::Rate(amount) => Scale::Rate(amount * count as u64),
            Scale::Time(factor) => Scale::Time(factor / count as f64),
        };
        Self { scale, ..self }
    }

    pub(crate) fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.measurement.params.insert(name.into(), value.into());
        self
    }

    pub(crate) fn params(self, params: &[(&str, Value)]) -> Self {
        params.iter().fold(self, |figure, (name, value)| figure.param(name, value.clone()))
    }

    pub(crate) fn series(mut self, series: impl Into<String>) -> Self {
        self.measurement.series = Some(series.into());
        self
    }

    pub(crate) fn limit(mut self, limit: Option<f64>) -> Self {
        self.measurement.limit = limit.map(rounded);
        self
    }

    /// Says that it is measured several times a round, and that only the take with the best median
    /// counts. That suits a figure which other traffic on the host can only make worse.
    pub(crate) fn best_take(self) -> Self {
        Self { keeps_best_take: true, ..self }
    }

    /// Keeps it from being called better or worse.
    pub(crate) fn unjudged(mut self) -> Self {
        self.measurement.better = Better::Neither;
        self
    }

    /// Shows it in the summary of a run, and samples it for longer.
    pub(crate) fn headline(self) -> Self {
        self.headline_if(true)
    }

    pub(crate) fn headline_if(mut self, is_headline: bool) -> Self {
        self.measurement.headline = is_headline;
        self
    }

    pub(super) fn id(&self) -> &str {
        &self.measurement.id
    }

    pub(super) fn effort(&self) -> u32 {
        if self.measurement.headline { 5 } else { 1 }
    }

    pub(super) fn throughput(&self) -> Option<Throughput> {
        match self.scale {
            Scale::Rate(bytes) if self.measurement.unit == "GB/s" => {
                Some(Throughput::BytesDecimal(bytes))
            }
            Scale::Rate(operations) => Some(Throughput::Elements(operations)),
            Scale::Time(_) => None,
        }
    }

    pub(super) fn with_values(self, values: impl IntoIterator<Item = f64>) -> Measurement {
        let samples = values.into_iter().filter(|value| value.is_finite()).map(rounded);
        Measurement { rounds: vec![samples.collect()], ..self.measurement }
    }

    pub(super) fn with_seconds(mut self, seconds: &[f64]) -> Vec<Measurement> {
        let twin = self.twin.take().map_or_else(Vec::new, |twin| twin.with_seconds(seconds));
        let scale = self.scale;
        let values = seconds.iter().map(|seconds| match scale {
            Scale::Rate(amount) => amount as f64 / seconds / 1e9,
            Scale::Time(factor) => seconds * factor,
        });
        std::iter::once(self.with_values(values)).chain(twin).collect()
    }
}

/// The id of a figure that is measured at several sizes. The largest has the bare name.
pub(crate) fn sized_id(name: &str, bytes: usize, largest: usize) -> String {
    let size = cuprobe_record::text::bytes(bytes as u64).replace(' ', "");
    if bytes == largest { name.to_owned() } else { format!("{name}/{size}") }
}

/// Five significant digits are more than any figure has, and keep result files small.
pub(super) fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

/// An observation before its count is in. A plain id converts to one.
pub(crate) struct Sighting(Observation);

impl Sighting {
    pub(crate) fn new(id: impl Into<String>) -> Self {
        Self(Observation { id: id.into(), ..Default::default() })
    }

    pub(crate) fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.params.insert(name.into(), value.into());
        self
    }

    pub(crate) fn params(self, params: &[(&str, Value)]) -> Self {
        params.iter().fold(self, |event, (name, value)| event.param(name, value.clone()))
    }

    pub(crate) fn detail(self, detail: Option<impl ToString>) -> Self {
        Self(Observation { detail: detail.map(|detail| detail.to_string()), ..self.0 })
    }

    pub(super) fn with_count(self, tally: Tally) -> Observation {
        Observation { rounds: vec![tally], ..self.0 }
    }
}

impl<T: Into<String>> From<T> for Sighting {
    fn from(id: T) -> Self {
        Self::new(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(figure: Figure, seconds: f64) -> Vec<f64> {
        figure.with_seconds(&[seconds]).iter().map(|figure| figure.rounds[0][0]).collect()
    }

    #[test]
    fn times_become_decimal_rates_and_costs() {
        assert_eq!(values(Figure::bandwidth("", 1 << 30), 0.5), [2.1475]);
        assert_eq!(values(Figure::bandwidth("", 1_000_000).per(2), 1e-3), [2.0]);
        assert_eq!(values(Figure::microseconds("").per(100), 1e-3), [10.0]);
        let work = Work { bytes: 12_000, flops: 2_000 };
        assert_eq!(values(Figure::kernel("", work, &Machine::default()), 1e-6), [12.0, 2.0]);
    }
}
