use crate::ledger::REPORT_IT;
use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/ordering",
    revision: 1,
    question: "Which plausible patterns of copies and kernels give stale data?",
    method: "A kernel checks a buffer right after a plain pageable cudaMemcpy, after a cudaMemset, \
             and after an async copy on another stream. In a fourth pattern the CPU overwrites a \
             pinned source whose copy is queued. Each runs as people write it, and again with its \
             fix, with fresh data each time. Once everything has finished, the data must be right.",
    rule: "A plain pageable copy to the device returns once its data is staged, perhaps before it \
           lands, and cudaMemset of device memory is asynchronous. Non-blocking streams wait for \
           neither.",
    sources: &[source::COPIES, source::STREAMS],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("stale-read", RACE, stale_read),
        Diagnosis::new("stale-after-memset", RACE, |seen| {
            race(
                seen,
                "memset",
                [
                    "A kernel on a non-blocking stream read old data after cudaMemset returned",
                    "cudaMemset only queues its work, on a stream that non-blocking streams ignore.",
                    "Use cudaMemsetAsync on the kernel's own stream",
                ],
            )
        }),
        Diagnosis::new("missing-event", RACE, |seen| {
            race(
                seen,
                "two-streams",
                [
                    "A kernel read old data that a copy on another stream was still writing",
                    "Nothing orders two streams.",
                    "Record an event after the copy, and call cudaStreamWaitEvent before the kernel",
                ],
            )
        }),
        Diagnosis::new("overwritten-source", RACE, |seen| {
            race(
                seen,
                "source",
                [
                    "The device got data that the CPU wrote after cudaMemcpyAsync returned",
                    "A pinned source is read when the copy runs, not when it is queued.",
                    "Wait for the copy before reusing its source",
                ],
            )
        }),
    ],
};

const RACE: &[&str] = &["observed", "not-observed", "broken"];
const TRIALS: usize = 40;
/// The patterns on large buffers show every time or never, and need fewer.
const LARGE_TRIALS: usize = 5;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let (blocking, kernels) =
        (gpu.new_stream(StreamKind::Blocking)?, &gpu.new_stream(StreamKind::NonBlocking)?);
    let large = gpu.fit(Memory::Device, 64 * MIB, 8)?;
    let device = gpu.words(Memory::Device, large)?;
    let (pageable, pinned) =
        (gpu.words(Memory::Pageable, MIB)?, gpu.words(Memory::Pinned, large / 4)?);
    let to_device =
        |host, bytes| Transfer::between(gpu, (host, &device), Direction::ToDevice, bytes);

    for _ in 0..TRIALS {
        for (name, bytes, stream) in
            [("memcpy", MIB, kernels), ("small", 64 * KIB, kernels), ("blocking", MIB, &blocking)]
        {
            let copy = to_device(&pageable, bytes)?;
            gpu.context.memcpy_to_device(copy.to, copy.from)?;
            let stale = gpu.compare_on(stream, copy.to, copy.pattern)?;
            copy.check()?;
            lab.observe(format!("stale/{name}"), stale.is_some());
        }
        let copy = to_device(&pageable, MIB)?;
        copy.queue(kernels)?;
        let stale = gpu.compare_on(kernels, copy.to, copy.pattern)?;
        copy.check()?;
        lab.observe("fixed/memcpy", stale.is_some());
    }

    // The kernel reads only the end of a large buffer, which is written last.
    let tail_is_stale = |words: Span<u32>, pattern: Pattern| -> Result<bool> {
        let start = words.len() - 1024;
        Ok(gpu
            .compare_on(kernels, words.slice(start..words.len()), pattern.skipping(start))?
            .is_some())
    };
    let event = gpu.new_event()?;
    for (group, is_fixed) in [("stale", false), ("fixed", true)].repeat(LARGE_TRIALS) {
        let word = Pattern::fresh().at(0);
        gpu.fill(device.all(), Pattern::POISON)?;
        if is_fixed {
            kernels.memset(device.all(), word)
        } else {
            gpu.context.memset(device.all(), word)
        }?;
        let is_stale = tail_is_stale(device.all(), Pattern::constant(word))?;
        gpu.check(device.all(), Pattern::constant(word))?;
        lab.observe(format!("{group}/memset"), is_stale);

        let copy = to_device(&pinned, large / 4)?;
        copy.queue(&gpu.stream)?;
        if is_fixed {
            gpu.stream.record(&event)?;
            kernels.wait_for(&event)?;
        }
        let is_stale = tail_is_stale(copy.to, copy.pattern)?;
        copy.check()?;
        lab.observe(format!("{group}/two-streams"), is_stale);

        let copy = to_device(&pinned, large / 4)?;
        let last = copy.from.len() - 1;
        copy.queue(kernels)?;
        if is_fixed {
            kernels.synchronize()?;
        }
        copy.from.write(last, !copy.pattern.at(last));
        let is_stale = tail_is_stale(copy.to, copy.pattern)?;
        gpu.check(copy.to.slice(0..last), copy.pattern)?;
        lab.observe(format!("{group}/source"), is_stale);
    }
    Ok(())
}

fn race(seen: &Evidence, name: &str, [symptom, cause, fix]: [&str; 3]) -> Option<Verdict> {
    let (stale, fixed) =
        (seen.tally(&format!("stale/{name}"))?, seen.tally(&format!("fixed/{name}"))?);
    if fixed.ever() {
        let summary = format!("{symptom}, even when it was properly ordered ({fixed} runs).");
        return Some(fault("broken", summary).cause("Suspected: the driver.").fix(REPORT_IT));
    }
    let fix = format!("{fix} ({fixed} wrong here).");
    Some(if stale.ever() {
        hazard("observed", Allows, format!("{symptom} ({stale} runs).")).cause(cause).fix(fix)
    } else {
        let summary = format!("Not seen in {} runs, but still a race: {symptom}.", stale.trials);
        note("not-observed", Allows, summary).fix(fix)
    })
}

fn stale_read(seen: &Evidence) -> Option<Verdict> {
    let blocking = seen.tally("stale/blocking")?;
    if blocking.ever() {
        let summary = format!(
            "A kernel on a blocking stream read stale data after cudaMemcpy ({blocking} runs)."
        );
        return Some(fault("broken", summary).cause("Suspected: the driver.").fix(REPORT_IT));
    }
    let cause = format!(
        "A pageable copy returns once staged, and non-blocking streams do not wait for the default \
         stream. At 64 KiB, {} were stale, and on a blocking stream {blocking}.",
        seen.tally("stale/small")?
    );
    let verdict = race(
        seen,
        "memcpy",
        [
            "A kernel on a non-blocking stream read stale data after a 1 MiB cudaMemcpy returned",
            &cause,
            "Copy on the kernel's own stream",
        ],
    );
    Some(verdict?.headline())
}
