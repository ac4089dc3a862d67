use std::env;
use std::io::Write;
use std::process::Command;

use anyhow::Context;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "bindings/overhead",
    revision: 1,
    question: "What do raw cudarc, safe cudarc, cust and cublas-sys each cost on the same work?",
    method: "One program, in one context, launches a counting kernel, copies 4 KiB of pinned memory \
             and waits, and takes an SDOT of 65,536 floats, through each binding that offers the \
             call. The bindings take turns three times, each keeps its best take, and each one's \
             data is checked. Safe cudarc's copy is several times slower in some processes than in \
             others, so a cost is put down to a binding only if every round shows it.",
    rule: "All of them end in the same driver calls. A safe layer may add events and waits of its \
           own, and CUDA has no say in that.",
    sources: &["https://docs.rs/cudarc"],
    needs: &[Need::Cublas, Need::Bindings],
    parts: &[Part::MAIN],
    run,
    diagnose: &[Diagnosis::new("binding-cost", &["under-double", "over-double"], binding_cost)],
};

/// Each task, with the bindings that can do it. The first is the one that the rest are set beside.
const TASKS: [(&str, [&str; 3]); 3] = [
    ("launch", ["raw", "safe", "cust"]),
    ("copy", ["raw", "safe", "cust"]),
    ("sdot", ["raw", "safe", "cublas-sys"]),
];

fn run(lab: &Lab) -> Result<()> {
    let mut ptx = tempfile::NamedTempFile::new()?;
    ptx.write_all(lab.ptx.as_bytes())?;
    let cublas = lab.cublas()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders =
        cublas.path().parent().map(Into::into).into_iter().chain(env::split_paths(&inherited));
    // An empty entry would mean the current folder.
    let folders = folders.filter(|folder| !folder.as_os_str().is_empty());

    let mut command = Command::new(lab.options.bindings.as_ref().context("no bindings program")?);
    command.arg(ptx.path()).env("LD_LIBRARY_PATH", env::join_paths(folders)?);
    let program = Companion::start(lab, &mut command)?;
    for (task, bindings) in TASKS {
        for binding in bindings.repeat(3) {
            let id = format!("{task}-{binding}");
            program.measure(lab, Figure::microseconds(&id).best_take(), &id)?;
        }
    }
    Ok(())
}

fn binding_cost(seen: &Evidence) -> Option<Verdict> {
    let rounds = |id: &str| Some(seen.result.measurement(id)?.round_medians());
    let (mut sentences, mut slow_at_times, mut is_always_slow) = (Vec::new(), String::new(), false);
    for (task, bindings) in TASKS {
        let [raw, safe, linked] = bindings.map(|binding| format!("{task}-{binding}"));
        sentences.push(format!(
            "{task} {} (safe cudarc {:.2} times that, {} {:.2})",
            seen.show(&raw)?,
            seen.ratio(&safe, &raw)?,
            bindings[2],
            seen.ratio(&linked, &raw)?
        ));
        for id in [safe, linked] {
            let pairs: Vec<_> = rounds(&id)?.into_iter().zip(rounds(&raw)?).collect();
            match (pairs.iter().filter(|(cost, raw)| *cost >= 2.0 * raw).count(), pairs.len()) {
                (0, _) => {}
                (slow, all) if slow == all => is_always_slow = true,
                (slow, all) => {
                    slow_at_times +=
                        &format!(" In {slow} of {all} processes, {id} took over double.");
                }
            }
        }
    }
    let summary = format!("Through raw cudarc: {}.{slow_at_times}", sentences.join("; "));
    Some(if is_always_slow {
        note("over-double", Allows, summary)
            .cause("Suspected: the events and waits that a safe layer adds.")
            .fix("Use the raw layer in a loop that is bound by its calls.")
    } else {
        ok("under-double", Allows, summary)
    })
}
