use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "managed/concurrent-access",
    revision: 1,
    question: "May the CPU touch managed memory while a kernel runs?",
    method: "Where concurrentManagedAccess is 1, the CPU reads and writes GPU-resident managed \
             memory during a hold, and a kernel then checks it. Where it is 0 the touch would end \
             the process, so only the cure is run: the same touch after a synchronisation.",
    rule: "Where concurrentManagedAccess is 0, the CPU must not touch managed memory while any \
           kernel runs, even memory that the kernel does not use, unless it is attached to the \
           host or to an idle stream (cudaStreamAttachMemAsync).",
    sources: &[source::MANAGED],
    needs: &[Need::ManagedMemory],
    parts: &[Part::MAIN],
    run,
    diagnose: &[Diagnosis::new(
        "cpu-access",
        &["allowed", "forbidden", "waits", "masked"],
        cpu_access,
    )],
};

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let buffer = gpu.words(Memory::Managed, 64 * KIB)?;
    let data = buffer.all();
    let add_on_cpu = || (0..data.len()).for_each(|i| data.write(i, data.read(i).wrapping_add(1)));

    let pattern = Pattern::fresh();
    gpu.fill(data, pattern)?;
    gpu.context.synchronize()?;
    add_on_cpu();
    gpu.check(data, pattern.plus(1))?;
    lab.observe("right-after-synchronising", true);

    if lab.launches_block() || !gpu.has(Attribute::ConcurrentManagedAccess) {
        return Ok(());
    }
    for _ in 0..3 {
        let was_during = gpu.hold.patiently(|trial| {
            let pattern = Pattern::fresh();
            gpu.fill(data, pattern)?;
            let hold = trial.start(&gpu.stream)?;
            add_on_cpu();
            let was_during = !trial.has_ended(hold);
            trial.finish()?;
            gpu.check(data, pattern.plus(1)).map(|()| was_during)
        })?;
        lab.observe("done-during-kernel", was_during);
    }
    Ok(())
}

fn cpu_access(seen: &Evidence) -> Option<Verdict> {
    let synchronised = seen.tally("right-after-synchronising")?;
    if !seen.has(Attribute::ConcurrentManagedAccess) {
        let summary = "The CPU must not touch managed memory while any kernel runs here: that \
                       ends the process with a segmentation fault, so it was not tried.";
        return Some(
            hazard("forbidden", Forbids, summary)
                .cause("concurrentManagedAccess is 0, as it is on Windows, WSL and Jetson.")
                .fix(format!("Call cudaDeviceSynchronize first ({synchronised} right here)."))
                .headline(),
        );
    }
    if seen.launches_block() {
        let verdict = note("masked", Allows, "No kernel is running once its launch has returned.");
        return Some(seen.blame_blocking_launches(verdict, ""));
    }
    let tally = seen.tally("done-during-kernel")?;
    let summary =
        format!("The CPU read and wrote managed memory while a kernel ran in {tally} trials.");
    Some(if tally.mostly() {
        ok("allowed", Promises, summary)
    } else {
        hazard("waits", Allows, summary)
            .cause("Suspected: its page faults wait for the kernel.")
            .fix("Never have a kernel wait for something that the CPU writes to managed memory.")
    })
}
