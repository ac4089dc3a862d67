//! Progress: a bar on a terminal, and plain lines elsewhere. Both go to standard error.

use std::io::IsTerminal;
use std::time::Duration;

use cuprobe_record::Status;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output;

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    steps: usize,
    done: usize,
}

impl Progress {
    pub(super) fn new(steps: usize) -> Self {
        let bar = std::io::stderr().is_terminal().then(|| ProgressBar::new(steps as u64));
        let bar = bar.filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) =
            (&bar, ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}"))
        {
            bar.set_style(style);
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Self { bar, steps, done: 0 }
    }

    pub(super) fn begin(&self, step: &str) {
        if let Some(bar) = &self.bar {
            bar.set_message(step.to_owned());
        }
    }

    /// Counts a step that there was no need to take.
    pub(super) fn pass(&mut self) {
        self.done += 1;
        if let Some(bar) = &self.bar {
            bar.inc(1);
        }
    }

    pub(super) fn end(&mut self, step: &str, status: Status, time: Duration) {
        self.pass();
        if self.bar.is_none() || status.is_failure() {
            self.say(&format!(
                "[{}/{}] {step}: {status} ({:.1} s)",
                self.done,
                self.steps,
                time.as_secs_f64()
            ));
        }
    }

    pub(super) fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| output::warn(line)),
            None => output::warn(line),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
