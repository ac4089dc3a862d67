//! The async-copy matrix: for each kind of copy and each size, whether the call blocked and
//! whether the copy overlapped a running kernel.

use std::collections::{BTreeMap, BTreeSet};

use cuprobe_record::{Observation, Run, ScenarioResult, text};
use maud::{Markup, html};

use super::timeline::time;
use super::{Charted, caption};
use crate::terminal::plain;

const SCENARIO: &str = "memcpy/async";

/// The parameters that make a row, with their column titles.
const CONDITIONS: [(&str, &str); 4] =
    [("memory", "memory"), ("direction", "way"), ("stream", "stream"), ("hold", "kernel on")];

pub(super) fn all(runs: &Charted) -> Markup {
    let matrices: Vec<Markup> = runs.iter().filter_map(|(name, run)| one(name, run)).collect();
    html! {
        @if !matrices.is_empty() {
            p {
                "cudaMemcpyAsync while a kernel runs, with the time in the call. "
                span.warning { "blocks" } ": the call returned only after the kernel ended. "
                span.info { "queues" } ": it returned, and the copy ended after the kernel. "
                span.good { "overlaps" } ": the copy ended while the kernel ran."
            }
            @for matrix in matrices { (matrix) }
        }
    }
}

fn one(name: &str, run: &Run) -> Option<Markup> {
    let scenario = run.scenario(SCENARIO)?;
    let mut rows: BTreeMap<[String; 4], BTreeMap<u64, Markup>> = BTreeMap::new();
    for blocked in &scenario.observations {
        let bytes = blocked.params.get("bytes").and_then(|bytes| bytes.as_f64());
        if let (Some(id), Some(bytes)) = (blocked.id.strip_prefix("blocked/"), bytes) {
            let row = CONDITIONS
                .map(|(key, _)| blocked.params.get(key).map(text::param).unwrap_or_default());
            rows.entry(row).or_default().insert(bytes as u64, cell(scenario, id, blocked));
        }
    }
    let sizes: BTreeSet<u64> = rows.values().flat_map(|cells| cells.keys().copied()).collect();
    (!rows.is_empty()).then(|| html! {
        figure {
            (caption(name, SCENARIO, run))
            .scroll {
                table.matrix {
                    thead { tr {
                        @for (_, title) in CONDITIONS { th scope="col" { (title) } }
                        @for &size in &sizes { th scope="col" { (text::bytes(size)) } }
                    } }
                    tbody {
                        @for (conditions, cells) in &rows {
                            tr {
                                @for condition in conditions { th scope="row" { (plain(condition)) } }
                                @for size in &sizes { td { @if let Some(cell) = cells.get(size) { (cell) } } }
                            }
                        }
                    }
                }
            }
        }
    })
}

fn cell(scenario: &ScenarioResult, id: &str, blocked: &Observation) -> Markup {
    let blocked = blocked.total();
    let overlapped = scenario.observation(&format!("overlapped/{id}")).map(Observation::total);
    let call = scenario.measurement(&format!("call/{id}")).and_then(|call| call.median());
    let (class, word, tally) = match overlapped {
        _ if blocked.trials == 0 => return Markup::default(),
        _ if blocked.mostly() => ("warning", "blocks", blocked),
        Some(overlapped) if overlapped.mostly() => ("good", "overlaps", overlapped),
        Some(overlapped) if overlapped.trials > 0 => ("info", "queues", blocked),
        _ => ("quiet", "returns", blocked),
    };
    let is_unanimous = |tally: cuprobe_record::Tally| tally.hits == 0 || tally.hits == tally.trials;
    let is_mixed = !is_unanimous(tally) || !overlapped.is_none_or(is_unanimous);
    html! {
        span class=(class) title={ "blocked " (blocked) @if let Some(o) = overlapped { ", overlapped " (o) } } {
            @if is_mixed { "mostly " } (word)
            @if let Some(call) = call { " " small { (time(call)) } }
        }
    }
}
