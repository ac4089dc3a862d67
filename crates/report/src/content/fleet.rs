//! The report on a fleet.

use cuprobe_record::compare::{Fleet, Group, MIN_GROUP, Outlier, Split, Suspect};
use cuprobe_record::text;

use super::{amount, begin, finding_title, names, one_round_warning, ratio};
use crate::Extent;
use crate::document::{Document, Entry, Tone};

/// The figures that a brief report lists for each GPU that stands out.
const OUTLIERS_SHOWN: usize = 5;

/// For each kind of GPU, those that stand out. The others are only counted.
pub(crate) fn report(fleet: &Fleet, extent: Extent) -> Document {
    let mut document = begin(fleet.simulated);
    let suspects: usize = fleet.groups.iter().map(|group| group.suspects.len()).sum();
    let stand_out = match suspects {
        0 => "None stands out".to_owned(),
        1 => "1 stands out".to_owned(),
        count => format!("{count} stand out"),
    };
    let (runs, kinds) =
        (text::count(fleet.runs.len(), "run"), text::count(fleet.groups.len(), "kind"));
    let (tone, troubled) = match fleet.troubled_runs().len() {
        0 => (Tone::Strong, String::new()),
        1 => (Tone::Bad, " 1 is bad.".to_owned()),
        count => (Tone::Bad, format!(" {count} are bad.")),
    };
    document.lines([tone.says(format!("{runs} on {kinds} of GPU.{troubled} {stand_out}."))]);
    document.lines(one_round_warning(&fleet.runs, "only gross outliers are named"));

    for group in &fleet.groups {
        document.heading(heading(fleet, group));
        document.lines([if group.runs.len() < MIN_GROUP {
            let members = names(group.runs.iter().map(|&run| &*fleet.runs[run].name), extent);
            Tone::Warning
                .says(format!("Too few to tell which is odd, which takes {MIN_GROUP}: {members}."))
        } else {
            let (usual, figures) =
                (group.runs.len() - group.suspects.len(), text::count(group.figures, "figure"));
            Tone::Quiet.says(format!(
                "{figures} compared. Nothing stands out in {}.",
                text::count(usual, "run")
            ))
        }]);
        document.entries(group.suspects.iter().map(|member| suspect(member, extent)));
        document.entries(group.splits.iter().map(|question| split(fleet, question, extent)));
    }
    document
}

fn heading(fleet: &Fleet, group: &Group) -> String {
    let shares_name = fleet.groups.iter().filter(|other| other.gpu == group.gpu).count() > 1;
    let size = group.multiprocessors.filter(|_| shares_name);
    let size = size.map(|count| format!(" with {count} multiprocessors")).unwrap_or_default();
    format!("{}{size}: {}", group.gpu, text::count(group.runs.len(), "run"))
}

fn suspect(suspect: &Suspect, extent: Extent) -> Entry {
    let tag = if suspect.is_troubled() { Tone::Bad.says("bad") } else { Tone::Warning.says("odd") };
    let mut entry = Entry::new(tag, &suspect.name, "");
    for odd in &suspect.verdicts {
        let answer = question(odd.scenario, odd.finding, &odd.verdict);
        entry.note("verdict", &format!("{answer} (usually {}). {}", odd.usual, odd.summary));
    }
    // One slow link makes dozens of outliers, and the headline ones are those that people know.
    let mut outliers: Vec<&Outlier> = suspect.outliers.iter().collect();
    outliers.sort_by_key(|outlier| (outlier.decision, !outlier.headline));
    let hidden = outliers.split_off(outliers.len().min(extent.cap(OUTLIERS_SHOWN)));
    for outlier in outliers {
        let (value, usual) =
            (amount(Some(outlier.value), outlier.unit), text::number(outlier.usual));
        let figure = format!("{} {}", outlier.scenario, outlier.id);
        let line = format!("{figure}: {value}, {} of the usual {usual}", ratio(outlier.ratio));
        entry.note(&outlier.decision.to_string(), &line);
    }
    if !hidden.is_empty() {
        entry.note(
            "and",
            &format!("{}, which --all lists", text::count(hidden.len(), "more figure")),
        );
    }
    for difference in &suspect.differences {
        let [value, usual] =
            [difference.value, difference.usual].map(|value| value.unwrap_or("not set"));
        entry.note("machine", &format!("{}: {value} (usually {usual})", difference.name));
    }
    if suspect.differences.is_empty() {
        entry.note("machine", "Nothing recorded about it differs from most.");
    }
    entry.note("file", suspect.file);
    entry
}

fn split(fleet: &Fleet, split: &Split, extent: Extent) -> Entry {
    let is_trouble = split.shares.iter().any(|share| share.is_trouble);
    let tag = if is_trouble { Tone::Bad.says("bad") } else { Tone::Info.says("split") };
    let verdicts: Vec<&str> = split.shares.iter().map(|share| share.verdict.as_str()).collect();
    let mut entry =
        Entry::new(tag, question(split.scenario, split.finding, &verdicts.join(" or ")), "");
    for share in &split.shares {
        let members = share.runs.iter().map(|&run| &*fleet.runs[run].name);
        entry.note(&share.verdict, &names(members, extent));
    }
    entry
}

fn question(scenario: &str, finding: Option<&str>, verdict: &str) -> String {
    finding
        .map_or_else(|| format!("{scenario}: {verdict}"), |id| finding_title(scenario, id, verdict))
}
