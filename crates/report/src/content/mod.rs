//! What each report says, whatever its format.

pub(crate) mod run;

use cuprobe_record::text;

const SIMULATED: &str = "SIMULATED: no GPU was measured. The timings below mean nothing.";

/// How a finding is named everywhere, so that `id: verdict` can be searched for.
fn finding_title(scenario: &str, id: &str, verdict: &str) -> String {
    format!("{scenario} {id}: {verdict}")
}

fn amount(value: Option<f64>, unit: &str) -> String {
    value.map_or_else(|| "no samples".to_owned(), |value| format!("{} {unit}", text::number(value)))
}
