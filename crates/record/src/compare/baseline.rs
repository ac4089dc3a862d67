//! Runs against a baseline.

use serde::Serialize;

use super::align::{self, FactRow, align};
use super::digest::{Digest, Ending, Figure, Scenario};
use super::judge::{Decision, Judge, Judgement, Pair, Threshold};
use super::participant::{Participant, participants};
use super::{MixedRuns, are_simulated};
use crate::{Better, Finding, Severity, Status};

/// Runs side by side. The first is the baseline, and `run` fields count from it as 0.
#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    /// Whether the runs are the simulator's.
    pub simulated: bool,
    /// The smallest effect that matters.
    pub threshold_percent: Threshold,
    /// The runs.
    pub runs: Vec<Participant<'a>>,
    /// Everything that got worse.
    pub regressions: Vec<Regression<'a>>,
    /// How each scenario ended and what it found, and last the checks of the surroundings.
    pub scenarios: Vec<ScenarioRow<'a>>,
    /// The machines.
    pub machines: Vec<FactRow<'a>>,
    /// Each figure of each later run, against the baseline.
    pub figures: Vec<Change<'a>>,
}

/// One scenario across the runs.
#[derive(Debug, Serialize)]
pub struct ScenarioRow<'a> {
    /// The scenario.
    pub id: &'a str,
    /// How it ended in each run that has it.
    pub endings: Vec<Option<&'a Ending>>,
    /// Its findings.
    pub findings: Vec<FindingRow<'a>>,
}

/// One finding across the runs.
#[derive(Debug, Serialize)]
pub struct FindingRow<'a> {
    /// The finding.
    pub id: &'a str,
    /// Whether the runs disagree.
    pub differs: bool,
    /// What each run found, if it has this finding.
    pub answers: Vec<Option<&'a Finding>>,
}

/// One figure of one run, against the baseline.
#[derive(Debug, Serialize)]
pub struct Change<'a> {
    /// The run.
    pub run: usize,
    /// The figure's scenario.
    pub scenario: &'a str,
    /// The figure.
    pub id: &'a str,
    /// The unit of `baseline` and `value`.
    pub unit: &'a str,
    /// Which way is good.
    pub better: Better,
    /// Whether it is one of the few figures to see first.
    pub headline: bool,
    /// The baseline's median.
    pub baseline: Option<f64>,
    /// This run's median.
    pub value: Option<f64>,
    /// This run's median over the baseline's, if the two were compared.
    pub ratio: Option<f64>,
    /// The 95% interval of the ratio.
    pub interval: Option<[f64; 2]>,
    /// What can be said.
    pub decision: Decision,
}

/// Something that is worse in a run than in the baseline.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Regression<'a> {
    /// The run.
    pub run: usize,
    /// The scenario.
    pub scenario: &'a str,
    /// What is worse.
    #[serde(flatten)]
    pub cause: Cause<'a>,
}

/// The kinds of regression.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "id")]
pub enum Cause<'a> {
    /// This finding is a fault, and is not one in the baseline.
    NewFault(&'a str),
    /// The scenario ran in the baseline, and now fails, crashes or times out.
    NewFailure,
    /// This figure is worse.
    WorseFigure(&'a str),
}

impl<'a> Comparison<'a> {
    /// Compares each later run with the first.
    pub fn new(runs: &'a [Digest], threshold: Threshold) -> Result<Self, MixedRuns> {
        let simulated = are_simulated(runs)?;
        let members: Vec<&Digest> = runs.iter().collect();
        let aligned = align::scenarios(&members);
        let scenarios: Vec<ScenarioRow> =
            aligned.iter().map(|(id, cells)| ScenarioRow::new(id, cells)).collect();

        let matchups = || {
            (1..runs.len()).flat_map(|run| {
                aligned.iter().map(move |(id, cells)| Matchup::new(run, id, cells[0], cells[run]))
            })
        };
        let judge = Judge::new(threshold, matchups().map(|matchup| matchup.pairs().count()).sum());
        let figures: Vec<Change> = matchups().flat_map(|matchup| matchup.changes(&judge)).collect();

        let mut regressions: Vec<_> = scenarios.iter().flat_map(ScenarioRow::regressions).collect();
        let worse = figures.iter().filter(|change| change.decision == Decision::Worse);
        regressions.extend(worse.map(|&Change { run, scenario, id, .. }| Regression {
            run,
            scenario,
            cause: Cause::WorseFigure(id),
        }));
        Ok(Self {
            simulated,
            threshold_percent: threshold,
            runs: participants(runs),
            regressions,
            scenarios,
            machines: align::facts(&members),
            figures,
        })
    }
}

impl<'a> ScenarioRow<'a> {
    fn new(id: &'a str, cells: &[Option<&'a Scenario>]) -> Self {
        let row = |(id, answers): (_, Vec<_>)| FindingRow {
            id,
            differs: differ(&answers, cells),
            answers,
        };
        Self {
            id,
            endings: cells.iter().map(|cell| cell.map(|scenario| &scenario.ending)).collect(),
            findings: align::findings(cells).into_iter().map(row).collect(),
        }
    }

    /// Whether it ran in every run, and by the same method.
    pub fn is_comparable(&self) -> bool {
        let revision = |ending: &Option<&Ending>| {
            ending.filter(|ending| ending.status == Status::Ran).map(|ending| ending.revision)
        };
        let first = self.endings.first().and_then(revision);
        first.is_some() && self.endings.iter().all(|ending| revision(ending) == first)
    }

    fn regressions(&self) -> Vec<Regression<'a>> {
        let status = |run: usize| self.endings[run].map(|ending| ending.status);
        let mut regressions = Vec::new();
        for run in 1..self.endings.len() {
            let mut add = |cause| regressions.push(Regression { run, scenario: self.id, cause });
            if status(0) == Some(Status::Ran) && status(run).is_some_and(Status::is_failure) {
                add(Cause::NewFailure);
            }
            for finding in &self.findings {
                if is_fault(finding.answers[run]) && !is_fault(finding.answers[0]) {
                    add(Cause::NewFault(finding.id));
                }
            }
        }
        regressions
    }
}

fn is_fault(answer: Option<&Finding>) -> bool {
    answer.is_some_and(|finding| finding.severity == Severity::Fault)
}

/// Some findings appear only when there is trouble, so a run that looked and has none disagrees
/// with one that has. A run that never looked disagrees with nobody.
fn differ(answers: &[Option<&Finding>], scenario: &[Option<&Scenario>]) -> bool {
    let mut verdicts =
        answers.iter().flatten().map(|f| (&f.verdict, f.severity == Severity::Fault));
    let first = verdicts.next();
    let is_trouble = answers.iter().flatten().any(|finding| finding.severity >= Severity::Hazard);
    let looked_in_vain = (answers.iter().zip(scenario))
        .any(|(answer, scenario)| answer.is_none() && scenario.is_some_and(Scenario::ran));
    verdicts.any(|verdict| Some(verdict) != first) || (is_trouble && looked_in_vain)
}

/// The figures of one scenario, in the baseline and in one later run.
struct Matchup<'a> {
    run: usize,
    scenario: &'a str,
    /// Why none of them can be compared.
    obstacle: Option<Decision>,
    figures: Vec<[Option<&'a Figure>; 2]>,
}

impl<'a> Matchup<'a> {
    fn new(
        run: usize,
        scenario: &'a str,
        baseline: Option<&'a Scenario>,
        other: Option<&'a Scenario>,
    ) -> Self {
        let obstacle = match baseline.zip(other).map(|(a, b)| (&a.ending, &b.ending)) {
            None => Some(Decision::Missing),
            Some((a, b)) if a.status.is_failure() || b.status.is_failure() => {
                Some(Decision::Failed)
            }
            Some((a, b)) if a.status != Status::Ran || b.status != Status::Ran => {
                Some(Decision::Skipped)
            }
            Some((a, b)) => (a.revision != b.revision).then_some(Decision::DifferentRevision),
        };
        let sides = [baseline, other].into_iter().map(|side| {
            side.into_iter().flat_map(|side| &side.figures).map(|figure| (&*figure.id, figure))
        });
        let figures = align(sides).into_iter().map(|(_, sides)| [sides[0], sides[1]]).collect();
        Self { run, scenario, obstacle, figures }
    }

    fn pair(&self, sides: [Option<&'a Figure>; 2]) -> Result<Pair<'a>, Decision> {
        match (self.obstacle, sides.map(|side| side.filter(|figure| figure.median.is_some()))) {
            (Some(obstacle), _) => Err(obstacle),
            (None, [Some(a), Some(b)]) if a.conditions() != b.conditions() => {
                Err(Decision::DifferentConditions)
            }
            (None, [Some(baseline), Some(other)]) => Ok(Pair { baseline, other }),
            (None, _) => Err(Decision::Missing),
        }
    }

    fn pairs(&self) -> impl Iterator<Item = Pair<'a>> {
        self.figures.iter().filter_map(|&sides| self.pair(sides).ok())
    }

    fn changes(&self, judge: &Judge) -> Vec<Change<'a>> {
        let mut judgements = judge.scenario(&self.pairs().collect::<Vec<_>>()).into_iter();
        let change = |&sides: &[Option<&'a Figure>; 2]| {
            let Judgement { decision, ratio, interval } = match self.pair(sides) {
                Ok(_) => judgements.next()?,
                Err(decision) => Judgement { decision, ratio: None, interval: None },
            };
            let figure = sides[0].or(sides[1])?;
            // A value in another unit must not be shown under this one.
            let [baseline, value] =
                sides.map(|side| side.filter(|side| side.unit == figure.unit)?.median);
            Some(Change {
                run: self.run,
                scenario: self.scenario,
                id: &figure.id,
                unit: &figure.unit,
                better: figure.better,
                headline: figure.headline,
                baseline,
                value,
                ratio,
                interval,
                decision,
            })
        };
        self.figures.iter().filter_map(change).collect()
    }
}
