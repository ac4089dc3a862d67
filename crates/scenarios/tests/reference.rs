//! The catalogue is well formed, and the reference page is made from it.

use std::collections::BTreeSet;
use std::path::Path;

use cuprobe_scenarios::{catalogue, reference};

#[test]
fn the_reference_page_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/scenarios.md");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, reference()).unwrap();
    }
    let page = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(page == reference(), "run: UPDATE_GENERATED=1 cargo test -p cuprobe-scenarios");
}

#[test]
fn no_name_is_used_twice() {
    fn assert_distinct<'a>(names: impl Iterator<Item = &'a str>) {
        let mut seen = BTreeSet::new();
        names.for_each(|name| assert!(seen.insert(name), "{name} is used twice"));
    }
    assert_distinct(catalogue::all().map(|scenario| scenario.id));
    for scenario in catalogue::all() {
        assert_distinct(scenario.parts.iter().map(|part| part.name));
        assert_distinct(scenario.diagnose.iter().map(|diagnosis| diagnosis.id));
    }
}

#[test]
fn advice_names_findings_that_exist() {
    for advice in cuprobe_harness::prelude::advice::ALL {
        if advice.scenario.is_empty() {
            assert!(advice.findings.is_empty(), "{} has findings and no scenario", advice.id);
            continue;
        }
        let scenario = catalogue::find(advice.scenario);
        let scenario = scenario.unwrap_or_else(|| panic!("{}: no {}", advice.id, advice.scenario));
        for id in advice.findings {
            assert!(scenario.diagnose.iter().any(|it| it.id == *id), "{}: {id}", advice.id);
        }
    }
}

/// Fails if a threshold, or the allowance for noise, comes too near the figures of good machines.
#[test]
fn the_saved_runs_of_real_gpus_are_clear_cases() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folders = ["results/h100", "results/h200", "results/h200-rust-cuda", "benches/baseline"];
    let files = folders.iter().flat_map(|folder| std::fs::read_dir(root.join(folder)).unwrap());
    let files = files.map(|file| file.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        let run = cuprobe_record::parse(&std::fs::read(&file).unwrap()).unwrap();
        for saved in run.scenarios.iter().filter(|it| !it.findings.is_empty()) {
            let mut judged = saved.clone();
            catalogue::find(&saved.id).unwrap().conclude(&run.machine, &mut judged);
            for old in &saved.findings {
                let new = judged.finding(&old.id).map(|it| &it.verdict);
                assert_eq!(new, Some(&old.verdict), "{} {} in {file:?}", saved.id, old.id);
            }
        }
    }
}
