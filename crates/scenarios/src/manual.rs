//! What `explain` says about a scenario, and the reference page that is made of the same text.

use crate::{Need, Scenario, catalogue};

/// One headed paragraph about a scenario.
pub struct Section {
    /// Its heading.
    pub title: &'static str,
    /// Its text.
    pub text: String,
}

impl Scenario {
    /// Its question, method, rule and source, what it needs, and the verdicts that it can give.
    pub fn explanation(&self) -> Vec<Section> {
        let needs = self.needs.iter().map(|need| match need {
            Need::Cublas => "cuBLAS",
            Need::TwoGpus => "two GPUs",
            Need::ManagedMemory => "managed memory",
            Need::Bindings => "the cuprobe-bindings program",
        });
        let findings =
            self.diagnose.iter().map(|it| format!("`{}`: {}", it.id, it.verdicts.join(" or ")));
        let sections = [
            ("Question", self.question.to_owned()),
            ("Method", self.method.to_owned()),
            ("Rule", self.rule.to_owned()),
            ("Source", self.sources.join("\n")),
            ("Needs", needs.collect::<Vec<_>>().join(", ")),
            ("Findings", findings.collect::<Vec<_>>().join("; ")),
        ];
        let sections = sections.into_iter().filter(|(_, text)| !text.is_empty());
        sections.map(|(title, text)| Section { title, text }).collect()
    }
}

/// The text of `docs/scenarios.md`.
pub fn reference() -> String {
    let mut page = String::from(
        "# Scenario reference\n\n\
         <!-- Generated from the scenario files: UPDATE_GENERATED=1 cargo test -p cuprobe-scenarios -->\n\n\
         `cuprobe explain ID` prints the same text. Besides the findings listed here, any scenario \
         can give `data: corrupt`, when CUDA delivers wrong data, and `progress: hung`, when its \
         deadline passes with a thread stuck in a call.\n",
    );
    for scenario in catalogue::all() {
        page += &format!("\n## {}\n", scenario.id);
        for Section { title, text } in scenario.explanation() {
            page += &format!("\n**{title}.** {text}\n");
        }
    }
    page
}
