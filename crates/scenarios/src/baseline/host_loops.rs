use std::process::Command;

use cuprobe_record::stats;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "baseline/host-loops",
    revision: 1,
    question: "Does cuprobe's harness add anything to a launch or a pinned copy?",
    method: "A plain CUDA C++ program and the worker take turns at the same launch loop and the \
             same 512 MiB copies, and each keeps its best take. Each round is a fresh pair of processes, and the noise is the \
             spread of the C++ program's own launch cost between rounds.",
    rule: "Both make the same driver calls. CUDA has no say in which is faster.",
    sources: &[source::PRACTICES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("launch-overhead", &["negligible", "measurable"], launch_overhead),
        Diagnosis::new("pinned-copies", &["level", "behind"], pinned_copies),
    ],
};

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let bytes = lab.transfer_bytes(512 * MIB, 3)?;
    let program = super::built(lab, &format!("host-loops{}", std::env::consts::EXE_SUFFIX))?;
    let cpp = Companion::start(lab, Command::new(program).arg(bytes.to_string()))?;
    let counter = Counter::new(gpu, StreamKind::NonBlocking)?;
    let (host, device) = (gpu.words(Memory::Pinned, bytes)?, gpu.words(Memory::Device, bytes)?);

    for _ in 0..lab.takes(12) {
        let figure = |language| Figure::microseconds(format!("launch-{language}")).best_take();
        lab.measure(figure("rust"), counter.launch_timer(), || counter.check())?;
        cpp.measure(lab, figure("cpp"), "launch")?;
    }

    for direction in Direction::BOTH {
        let task = format!("pinned-{direction}");
        let figure = |language| {
            Figure::bandwidth(format!("{task}-{language}"), bytes).headline().best_take()
        };
        let copy = Transfer::between(gpu, (&host, &device), direction, bytes)?;
        for _ in 0..lab.takes(3) {
            let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
            lab.measure(figure("rust"), timer, || copy.check())?;
            cpp.measure(lab, figure("cpp"), &task)?;
        }
    }
    Ok(())
}

fn launch_overhead(seen: &Evidence) -> Option<Verdict> {
    let added = 100.0 * (seen.ratio("launch-rust", "launch-cpp")? - 1.0);
    let medians = seen.result.measurement("launch-cpp")?.round_medians();
    let spread = stats::quantile(&medians, 0.75)? - stats::quantile(&medians, 0.25)?;
    let noise = 100.0 * spread / seen.median("launch-cpp")?;
    let summary = format!(
        "A launch cost {} in cuprobe and {} in C++ ({added:+.1}%). The middle half of {} C++ \
         processes spanned {noise:.1}%.",
        seen.show("launch-rust")?,
        seen.show("launch-cpp")?,
        medians.len()
    );
    Some(if added < noise.max(5.0) {
        ok("negligible", Allows, summary)
    } else {
        note("measurable", Allows, summary)
    })
}

fn pinned_copies(seen: &Evidence) -> Option<Verdict> {
    let [up, down] = Direction::BOTH
        .map(|way| seen.ratio(&format!("pinned-{way}-rust"), &format!("pinned-{way}-cpp")));
    let (up, down) = (up?, down?);
    let summary =
        format!("Pinned copies ran at {up:.3} times the C++ loop's rate up, and {down:.3} down.");
    Some(if up.min(down) >= 0.97 {
        ok("level", Allows, summary)
    } else {
        note("behind", Allows, summary)
    })
}
