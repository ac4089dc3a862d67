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
             call. The bindings take turns three times, each keeps its best take, and each one's data is checked.",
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
    let (mut sentences, mut worst) = (Vec::new(), 1.0_f64);
    for (task, [raw, others @ ..]) in TASKS {
        let raw = format!("{task}-{raw}");
        let [safe, linked] = others.map(|binding| seen.ratio(&format!("{task}-{binding}"), &raw));
        let (safe, linked) = (safe?, linked?);
        worst = worst.max(safe).max(linked);
        sentences.push(format!(
            "{task} {} (safe cudarc {safe:.2} times that, {} {linked:.2})",
            seen.show(&raw)?,
            others[1]
        ));
    }
    let summary = format!("Through raw cudarc: {}.", sentences.join("; "));
    Some(if worst < 2.0 {
        ok("under-double", Allows, summary)
    } else {
        note("over-double", Allows, summary)
            .cause("Suspected: the events and waits that a safe layer adds.")
            .fix("Use the raw layer in a loop that is bound by its calls.")
    })
}
