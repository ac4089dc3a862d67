//! The order in which a run starts its workers.

use std::fmt;

use cuprobe_scenarios::{Part, Scenario};

/// One round of some of a scenario's parts.
pub(super) struct Step {
    pub(super) scenario: &'static Scenario,
    pub(super) round: u32,
    pub(super) parts: Vec<&'static Part>,
    /// Whether it repeats parts that have another step in the same round.
    is_extra: bool,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extra = if self.is_extra { ", extra process" } else { "" };
        write!(f, "{}, round {}{extra}", self.scenario.id, self.round + 1)
    }
}

/// Round by round, so that each scenario's rounds are spread over the run and share its drift.
/// `visits` says how often a part runs in each round.
pub(super) fn plan(
    scenarios: &[&'static Scenario],
    rounds: u32,
    visits: impl Fn(&Part) -> u32,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for runs_last in [false, true] {
        let visits = |part: &Part| if part.runs_last == runs_last { visits(part) } else { 0 };
        steps.extend((0..rounds).flat_map(|round| one_round(scenarios, round, visits)));
    }
    steps
}

/// A scenario's first visit keeps its place. Any others follow at even distances, going round.
fn one_round(
    scenarios: &[&'static Scenario],
    round: u32,
    visits: impl Fn(&Part) -> u32,
) -> Vec<Step> {
    let mut placed = Vec::new();
    for (home, &scenario) in scenarios.iter().enumerate() {
        let most = scenario.parts.iter().map(&visits).max().unwrap_or_default();
        for visit in 0..most {
            let parts = scenario.parts.iter().filter(|part| visit < visits(part)).collect();
            let place = (home + scenarios.len() * visit as usize / most as usize) % scenarios.len();
            placed.push((place, Step { scenario, round, parts, is_extra: visit > 0 }));
        }
    }
    placed.sort_by_key(|(place, step)| (*place, step.is_extra));
    placed.into_iter().map(|(_, step)| step).collect()
}

#[cfg(test)]
mod tests {
    use cuprobe_record::Machine;
    use cuprobe_scenarios::{Options, catalogue};

    use super::*;

    fn steps(scenarios: &[&'static Scenario], rounds: u32, quick: bool) -> Vec<Step> {
        let machine = Machine { gpus: vec![Default::default(); 2], ..Default::default() };
        let options = Options { quick, peer: true, ..Default::default() };
        plan(scenarios, rounds, |part| part.visits(&machine, &options))
    }

    #[test]
    fn extra_processes_are_spread_evenly_over_the_run() {
        let steps = steps(catalogue::SCENARIOS, 5, false);
        let has_link = |&at: &usize| steps[at].parts.iter().any(|part| part.name == "link");
        let places: Vec<_> = (0..steps.len()).filter(has_link).collect();
        let gaps = || places.windows(2).map(|pair| pair[1] - pair[0]);
        assert_eq!(places.len(), 20);
        assert!(gaps().max().unwrap() <= gaps().min().unwrap() + 1, "{places:?}");
    }

    #[test]
    fn only_the_part_that_asks_is_repeated_and_never_in_a_quick_run() {
        let scenario = [catalogue::find("memcpy/bandwidth").unwrap()];
        let parts = |quick| {
            let names = |step: Step| step.parts.iter().map(|part| part.name).collect::<Vec<_>>();
            steps(&scenario, 1, quick).into_iter().map(names).collect::<Vec<_>>()
        };
        assert_eq!(parts(false), [&["link", "main"][..], &["link"], &["link"], &["link"]]);
        assert_eq!(parts(true), [["link", "main"]]);
    }

    #[test]
    fn risky_parts_wait_for_every_round_of_the_rest() {
        let steps = steps(catalogue::SCENARIOS, 2, false);
        let parts = steps.iter().flat_map(|step| &step.parts);
        let run_last: Vec<_> = parts.map(|part| part.runs_last).collect();
        assert!(run_last.is_sorted() && run_last.contains(&true));
    }
}
