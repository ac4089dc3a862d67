//! `list` and `explain`, and the choosing of scenarios by name.

use anyhow::{Result, anyhow};
use cuprobe_report::terminal::{Style, wrap};
use cuprobe_scenarios::{Scenario, Section, catalogue};

use crate::exit::Exit;
use crate::output;

pub(crate) fn list(filters: &[String]) -> Result<Exit> {
    let (style, known) = (Style::for_stdout(), catalogue::all().collect::<Vec<_>>());
    let known = if filters.is_empty() { catalogue::SCENARIOS } else { &known };
    for scenario in select(known, filters)? {
        output::print(&format!("{}\n{}\n", scenario.id, wrap(scenario.question, 4, style)));
    }
    Ok(Exit::Fine)
}

pub(crate) fn explain(id: &str) -> Result<Exit> {
    let scenario = catalogue::find(id).ok_or_else(|| unknown("no scenario is called", id))?;
    let style = Style::for_stdout();
    output::print(&format!("{} (revision {})\n", scenario.id, scenario.revision));
    for Section { title, text } in scenario.explanation() {
        output::print(&format!("\n{title}\n{}\n", wrap(&text, 4, style)));
    }
    Ok(Exit::Fine)
}

/// The scenarios whose id starts with a filter, or all if there is none. Every filter must match.
pub(crate) fn select(
    known: &[&'static Scenario],
    filters: &[String],
) -> Result<Vec<&'static Scenario>> {
    let matches = |scenario: &Scenario, filter: &String| scenario.id.starts_with(filter.as_str());
    if let Some(filter) = filters.iter().find(|filter| !known.iter().any(|it| matches(it, filter)))
    {
        if catalogue::BASELINES.iter().any(|it| matches(it, filter)) {
            return Err(anyhow!(
                "`{filter}` needs --baseline DIR, which `cargo xtask baseline` builds"
            ));
        }
        return Err(unknown("no scenario starts with", filter));
    }
    let is_wanted =
        |it: &&Scenario| filters.is_empty() || filters.iter().any(|filter| matches(it, filter));
    Ok(known.iter().copied().filter(is_wanted).collect())
}

fn unknown(problem: &str, name: &str) -> anyhow::Error {
    anyhow!(
        "{problem} `{name}`. The nearest are {}; `cuprobe list` shows all",
        nearest(name).join(", ")
    )
}

/// The three ids that are most like a name, as a whole or in either half.
fn nearest(name: &str) -> Vec<&'static str> {
    let name = name.to_lowercase().replace('_', "-");
    let likeness = |id: &str| {
        id.split('/').chain([id]).map(|part| strsim::sorensen_dice(&name, part)).fold(0.0, f64::max)
    };
    let mut ids: Vec<_> = catalogue::SCENARIOS.iter().map(|scenario| scenario.id).collect();
    ids.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    ids.truncate(3);
    ids
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_nearest_name_is_the_one_that_was_meant() {
        for (typed, meant) in [
            ("memcpy/asycn", "memcpy/async"),
            ("bandwidth", "memcpy/bandwidth"),
            ("Zero_Copy/atomics", "zero-copy/atomics"),
        ] {
            assert_eq!(super::nearest(typed)[0], meant);
        }
    }
}
