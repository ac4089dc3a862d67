//! The keys of measurements.

use cuprobe_machine::limits;
use cuprobe_record::{Better, Machine, Measurement, Role};
use serde_json::Value;

use super::axes::{Axes, Template};

/// A measurement, or a set of them along the axes `A`.
#[derive(Clone, Copy)]
pub struct Metric<A = ()> {
    id: Template<A>,
    unit: &'static str,
    better: Better,
    scale: Scale,
}

/// How the time of one iteration becomes a value.
#[derive(Clone, Copy)]
enum Scale {
    /// This much is done in that time, and the value is billions a second.
    Rate(u64),
    /// The value is the time in seconds, times this.
    Time(f64),
}

impl<A: Axes> Metric<A> {
    /// A value that is recorded as it is, with [`Lab::record_value`](crate::Lab::record_value).
    pub const fn new(id: &'static str, unit: &'static str, better: Better) -> Self {
        Self { id: Template::new(id), unit, better, scale: Scale::Time(1.0) }
    }

    /// A value that describes a behaviour, and is never better or worse.
    pub const fn fact(id: &'static str, unit: &'static str) -> Self {
        Self::new(id, unit, Better::Neither)
    }

    /// GB/s. Say how much one iteration moves with [`Measured::bytes`] or [`Measured::work`].
    pub const fn bandwidth(id: &'static str) -> Self {
        Self { scale: Scale::Rate(0), ..Self::new(id, "GB/s", Better::Higher) }
    }

    /// GFLOP/s. Say how much one iteration computes with [`Measured::flops`].
    pub const fn arithmetic(id: &'static str) -> Self {
        Self { scale: Scale::Rate(0), ..Self::new(id, "GFLOP/s", Better::Higher) }
    }

    /// A time in microseconds.
    pub const fn microseconds(id: &'static str) -> Self {
        Self { scale: Scale::Time(1e6), ..Self::new(id, "µs", Better::Lower) }
    }

    /// A time in nanoseconds.
    pub const fn nanoseconds(id: &'static str) -> Self {
        Self { scale: Scale::Time(1e9), ..Self::new(id, "ns", Better::Lower) }
    }

    /// Keeps a time from being called better or worse.
    pub const fn unjudged(self) -> Self {
        Self { better: Better::Neither, ..self }
    }

    /// The measurement at one place on the axes.
    pub fn at(self, axes: A) -> Point {
        let (id, place) = self.id.fill(axes);
        let kind = match (self.unit, self.scale) {
            ("GB/s", _) => "bandwidth",
            (_, Scale::Rate(_)) => "rate",
            (_, Scale::Time(_)) => "time",
        };
        let measurement = Measurement {
            id,
            unit: self.unit.into(),
            better: self.better,
            series: self.id.series(axes).filter(|_| self.better != Better::Neither),
            quantity: self.id.quantity(kind),
            axes: place,
            ..Measurement::default()
        };
        Point { measurement, scale: self.scale, flops: None, keeps_best: false }
    }
}

/// One measurement, before its samples are in.
#[derive(Clone)]
pub struct Point {
    pub(crate) measurement: Measurement,
    scale: Scale,
    /// A kernel's GFLOP/s, from the same times as its GB/s.
    flops: Option<Box<Point>>,
    pub(crate) keeps_best: bool,
}

impl From<Metric> for Point {
    fn from(metric: Metric) -> Self {
        metric.at(())
    }
}

/// What one launch of a kernel must do at the least.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Bytes read from device memory, plus bytes written.
    pub bytes: usize,
    /// Floating-point operations. A fused multiply-add is two.
    pub flops: usize,
}

/// What can be said about a measurement as it is taken: of a [`Point`], or of a [`Metric`] that has
/// no axes.
pub trait Measured: Into<Point> {
    /// Sets the bytes that one iteration moves, and records them as a condition.
    fn bytes(self, bytes: usize) -> Point {
        self.into().doing(bytes).param("bytes", bytes)
    }

    /// Sets the operations that one iteration does, and records them as a condition.
    fn flops(self, flops: usize) -> Point {
        self.into().doing(flops).param("flops", flops)
    }

    /// Sets a kernel's bytes. If it computes, `ID-flops` is recorded too. Each gets the GPU's limit.
    fn work(self, work: Work, machine: &Machine) -> Point {
        let point: Point = self.into();
        let mut flops = Metric::arithmetic("").flops(work.flops).limit(limits::fp32(machine));
        flops.measurement.id = format!("{}-flops", point.id());
        let flops = (work.flops > 0).then(|| Box::new(flops));
        Point { flops, ..point.bytes(work.bytes).limit(limits::memory(machine)) }
    }

    /// Replaces the limit that [`work`](Self::work) gave `ID-flops`, for arithmetic other than FP32.
    fn flops_limit(self, limit: Option<f64>) -> Point {
        let point: Point = self.into();
        Point { flops: point.flops.map(|flops| Box::new(flops.limit(limit))), ..point }
    }

    /// Gives it an id that is known only at run time.
    fn named(self, id: String) -> Point {
        self.into().with(|it| it.id = id)
    }

    /// Places it among the measurements of a quantity, on axes that are known only at run time.
    fn along(self, quantity: &str, axes: cuprobe_record::Axes) -> Point {
        self.into().with(|it| (it.quantity, it.axes) = (Some(quantity.into()), axes))
    }

    /// Says that one iteration is `count` of the thing measured.
    fn per(self, count: usize) -> Point {
        let point: Point = self.into();
        let scale = match point.scale {
            Scale::Rate(amount) => Scale::Rate(amount * count as u64),
            Scale::Time(factor) => Scale::Time(factor / count as f64),
        };
        Point { scale, ..point }
    }

    /// Records a condition. Measurements whose conditions differ are never compared.
    fn param(self, name: &str, value: impl Into<Value>) -> Point {
        self.into().with(|it| _ = it.params.insert(name.into(), value.into()))
    }

    /// Records what the hardware allows at most, in the same unit.
    fn limit(self, limit: Option<f64>) -> Point {
        self.into().with(|it| it.limit = limit.map(rounded))
    }

    /// Makes it one of the few that describe a machine, which comparisons lead with.
    fn key_if(self, is_key: bool) -> Point {
        self.into().with(|it| it.key = is_key)
    }

    /// [`key_if`](Self::key_if), always.
    fn key(self) -> Point {
        self.key_if(true)
    }

    /// Has `cuprobe check` judge a part of the machine by it.
    fn role(self, role: impl Into<Option<Role>>) -> Point {
        self.into().with(|it| it.role = role.into())
    }

    /// Shows it in the summary of a run.
    fn headline_if(self, is_headline: bool) -> Point {
        self.into().with(|it| it.headline = is_headline)
    }

    /// [`headline_if`](Self::headline_if), always.
    fn headline(self) -> Point {
        self.headline_if(true)
    }

    /// When it is measured several times in a round, keeps only the repeat with the best median.
    /// That suits a measurement which other load on the host can only make worse.
    fn best_repeat(self) -> Point {
        Point { keeps_best: true, ..self.into() }
    }
}

impl<T: Into<Point>> Measured for T {}

impl Point {
    /// Its id in the result.
    pub fn id(&self) -> &str {
        &self.measurement.id
    }

    fn with(mut self, change: impl FnOnce(&mut Measurement)) -> Self {
        change(&mut self.measurement);
        self
    }

    fn doing(self, amount: usize) -> Self {
        match self.scale {
            Scale::Rate(_) => Self { scale: Scale::Rate(amount as u64), ..self },
            Scale::Time(_) => self,
        }
    }

    /// Whether it is a key or a headline measurement.
    pub fn is_prominent(&self) -> bool {
        self.measurement.key || self.measurement.headline
    }

    /// If it is a rate: the bytes or the operations of one iteration, and its unit.
    pub fn work_of_a_rate(&self) -> Option<(u64, &str)> {
        let Scale::Rate(work) = self.scale else { return None };
        Some((work, &self.measurement.unit))
    }

    pub(crate) fn with_values(self, values: impl IntoIterator<Item = f64>) -> Measurement {
        let samples = values.into_iter().filter(|value| value.is_finite()).map(rounded);
        Measurement { rounds: vec![samples.collect()], ..self.measurement }
    }

    pub(crate) fn with_seconds(mut self, seconds: &[f64]) -> Vec<Measurement> {
        let scale = self.scale;
        assert!(!matches!(scale, Scale::Rate(0)), "{} needs its bytes or its flops", self.id());
        let flops = self.flops.take().map_or_else(Vec::new, |flops| flops.with_seconds(seconds));
        let values = seconds.iter().map(|seconds| match scale {
            Scale::Rate(amount) => amount as f64 / seconds / 1e9,
            Scale::Time(factor) => seconds * factor,
        });
        std::iter::once(self.with_values(values)).chain(flops).collect()
    }
}

/// Five significant digits are more than any measurement has, and keep result files small.
pub(crate) fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(point: Point, seconds: f64) -> Vec<f64> {
        point.with_seconds(&[seconds]).iter().map(|it| it.rounds[0][0]).collect()
    }

    #[test]
    fn times_become_decimal_rates_and_costs() {
        const RATE: Metric = Metric::bandwidth("");
        assert_eq!(values(RATE.bytes(1 << 30), 0.5), [2.1475]);
        assert_eq!(values(RATE.bytes(1_000_000).per(2), 1e-3), [2.0]);
        assert_eq!(values(Metric::microseconds("").bytes(7).per(100), 1e-3), [10.0]);
        let work = Work { bytes: 12_000, flops: 2_000 };
        assert_eq!(values(RATE.work(work, &Machine::default()), 1e-6), [12.0, 2.0]);
    }
}
