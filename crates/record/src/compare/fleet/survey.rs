//! Going through a group for the members that differ from most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::fence::Fence;
use super::{Difference, Group, OddVerdict, Share, Split, Suspect};
use crate::compare::align::{self, align};
use crate::compare::digest::Scenario;
use crate::compare::{Digest, Participant};
use crate::{Better, Severity, Status};

pub(super) fn groups<'a>(
    runs: &'a [Digest],
    names: &[Participant],
    fence: &Fence,
) -> Vec<Group<'a>> {
    let suspect = |&run: &usize| {
        let file = Path::new(&runs[run].file).file_name().and_then(|name| name.to_str());
        Suspect {
            run,
            name: names[run].name.clone(),
            file: file.unwrap_or_default(),
            ..Suspect::default()
        }
    };
    let group = |((gpu, multiprocessors), members): (_, Vec<usize>)| {
        let mut survey = Survey {
            members: members.iter().map(|&run| &runs[run]).collect(),
            suspects: members.iter().map(suspect).collect(),
            splits: Vec::new(),
            figures: 0,
        };
        survey.examine(fence);
        let Survey { figures, splits, suspects, .. } = survey;
        Group { gpu, multiprocessors, runs: members, figures, suspects: ranked(suspects), splits }
    };
    let kinds = runs.iter().map(|run| (&*run.gpu, run.multiprocessors));
    commonest_first(kinds.zip(0..)).into_iter().map(group).collect()
}

/// Clears those against whom nothing was found, and puts the worst first.
fn ranked(mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    suspects.retain(|suspect| !suspect.verdicts.is_empty() || !suspect.outliers.is_empty());
    for suspect in &mut suspects {
        suspect.verdicts.sort_by_key(|verdict| !verdict.is_trouble);
        suspect.outliers.sort_by(|a, b| b.ratio.ln().abs().total_cmp(&a.ratio.ln().abs()));
    }
    suspects.sort_by_key(|suspect| Reverse((suspect.is_troubled(), suspect.outliers.len())));
    suspects
}

/// One run's answer to one question.
struct Answer<'a> {
    verdict: String,
    is_trouble: bool,
    summary: &'a str,
}

/// The examination of one group. Every member is a suspect until the end.
struct Survey<'a> {
    members: Vec<&'a Digest>,
    suspects: Vec<Suspect<'a>>,
    splits: Vec<Split<'a>>,
    figures: usize,
}

impl<'a> Survey<'a> {
    fn examine(&mut self, fence: &Fence) {
        for (id, cells) in align::scenarios(&self.members) {
            self.examine_verdicts(id, &cells);
            self.examine_figures(id, &cells, fence);
        }
        for fact in align::facts(&self.members).into_iter().filter(|fact| fact.differs) {
            let (usual, holders) = commonest_first(fact.values.iter().copied().zip(0..)).remove(0);
            if is_most(holders.len(), self.members.len()) {
                let odd =
                    self.suspects.iter_mut().zip(fact.values).filter(|(_, value)| *value != usual);
                for (suspect, value) in odd {
                    suspect.differences.push(Difference { name: fact.name, value, usual });
                }
            }
        }
    }

    fn examine_verdicts(&mut self, scenario: &'a str, cells: &[Option<&'a Scenario>]) {
        let plain =
            |verdict: &str| Answer { verdict: verdict.to_owned(), is_trouble: false, summary: "" };
        let revisions: BTreeSet<u32> = cells.iter().flatten().map(|s| s.ending.revision).collect();
        let endings = cells.iter().map(|cell| match cell.map(|scenario| &scenario.ending) {
            None => plain("missing"),
            Some(ending) if ending.status == Status::Ran && revisions.len() > 1 => {
                plain(&format!("revision {}", ending.revision))
            }
            Some(ending) => Answer {
                verdict: ending.status.to_string(),
                is_trouble: ending.status.is_failure(),
                summary: ending.reason.as_deref().unwrap_or_default(),
            },
        });
        self.poll(scenario, None, &endings.map(Some).collect::<Vec<_>>());

        for (id, findings) in align::findings(cells) {
            // Some findings appear only when there is trouble, so their absence is an answer too.
            let is_warning = findings.iter().flatten().any(|f| f.severity >= Severity::Hazard);
            let answers = findings.iter().zip(cells).map(|(finding, cell)| match finding {
                Some(finding) => Some(Answer {
                    verdict: finding.verdict.clone(),
                    is_trouble: finding.severity == Severity::Fault,
                    summary: &finding.summary,
                }),
                None => (is_warning && cell.is_some_and(Scenario::ran)).then(|| plain("absent")),
            });
            self.poll(scenario, Some(id), &answers.collect::<Vec<_>>());
        }
    }

    /// Marks the members that disagree with most. Those without an answer have no vote.
    fn poll(
        &mut self,
        scenario: &'a str,
        finding: Option<&'a str>,
        answers: &[Option<Answer<'a>>],
    ) {
        let voters =
            || answers.iter().zip(0..).filter_map(|(answer, at)| Some((answer.as_ref()?, at)));
        let camps = commonest_first(
            voters().map(|(answer, at)| ((&answer.verdict, answer.is_trouble), at)),
        );
        let Some((usual, holders)) = camps.first() else { return };
        let &(usual_verdict, is_usually_trouble) = usual;
        let has_majority = is_most(holders.len(), voters().count());
        if has_majority && !is_usually_trouble {
            for (answer, at) in
                voters().filter(|(answer, _)| (&answer.verdict, answer.is_trouble) != *usual)
            {
                self.suspects[at].verdicts.push(OddVerdict {
                    scenario,
                    finding,
                    verdict: answer.verdict.clone(),
                    is_trouble: answer.is_trouble,
                    summary: answer.summary,
                    usual: usual_verdict.clone(),
                });
            }
        } else {
            let shares = camps.into_iter().map(|((verdict, is_trouble), holders)| Share {
                verdict: verdict.clone(),
                is_trouble,
                runs: holders.into_iter().map(|at| self.suspects[at].run).collect(),
            });
            self.splits.push(Split { scenario, finding, shares: shares.collect() });
        }
    }

    fn examine_figures(
        &mut self,
        scenario: &'a str,
        cells: &[Option<&'a Scenario>],
        fence: &Fence,
    ) {
        let rows = align(cells.iter().map(|cell| {
            cell.filter(|run| run.ran()).into_iter().flat_map(|run| {
                let judged = run.figures.iter().filter(|figure| figure.better != Better::Neither);
                judged
                    .map(|figure| ((run.ending.revision, &*figure.id, figure.conditions()), figure))
            })
        }));
        for (_, figures) in rows {
            let Some(pack) = fence.around(&figures) else { continue };
            self.figures += 1;
            for (suspect, figure) in self.suspects.iter_mut().zip(figures) {
                suspect.outliers.extend(figure.and_then(|figure| pack.outlier(scenario, figure)));
            }
        }
    }
}

/// Each distinct key with the places that hold it.
fn commonest_first<Key: Ord>(items: impl Iterator<Item = (Key, usize)>) -> Vec<(Key, Vec<usize>)> {
    let mut holders: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
    for (key, place) in items {
        holders.entry(key).or_default().push(place);
    }
    let mut holders: Vec<_> = holders.into_iter().collect();
    holders.sort_by_key(|(_, places)| Reverse(places.len()));
    holders
}

fn is_most(part: usize, whole: usize) -> bool {
    2 * part > whole
}
