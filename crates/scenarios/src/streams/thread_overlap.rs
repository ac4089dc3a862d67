use cuprobe_record::Machine;

use crate::ledger::REPORT_IT;
use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "streams/thread-overlap",
    revision: 1,
    question: "Threads each launch a kernel on their own stream and synchronise it. Do the \
               kernels overlap?",
    method: "Two threads each launch a one-block hold. They overlapped if both had started before \
             either ended. The variants synchronise at once, sleep 1 ms first, do not synchronise, \
             or use the per-thread default stream. The control shares one stream, and must not \
             overlap. Windows without hardware-accelerated GPU scheduling serialises only the \
             variants that synchronise at once.",
    rule: "Work in one stream runs in order. Work in different streams may overlap, but CUDA never \
           promises that it will.",
    sources: &[source::EXECUTION],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("launch-then-sync", &["overlaps", "serialized"], launch_then_sync),
        Diagnosis::new("per-thread-stream", &["overlaps", "serialized"], per_thread_stream),
        Diagnosis::new("shared-stream", &["serialized", "overlaps"], shared_stream),
    ],
};

const THREADS: usize = 2;
const TRIALS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    SyncAtOnce,
    SleepFirst,
    NoSync,
    PerThreadStream,
    SharedStream,
}

const VARIANTS: [(&str, Variant); 5] = [
    ("launch-then-sync", Variant::SyncAtOnce),
    ("sleep-then-sync", Variant::SleepFirst),
    ("no-sync", Variant::NoSync),
    ("per-thread-stream", Variant::PerThreadStream),
    ("shared-stream", Variant::SharedStream),
];

fn run(lab: &Lab) -> Result<()> {
    lab.launches_block();
    for (name, variant) in VARIANTS {
        let streams = match variant {
            Variant::PerThreadStream => lab.gpu.new_streams(StreamKind::PerThread, THREADS)?,
            Variant::SharedStream => lab.gpu.new_streams(StreamKind::Blocking, 1)?,
            _ => lab.gpu.new_streams(StreamKind::Blocking, THREADS)?,
        };
        for _ in 0..TRIALS {
            let outcome = lab.gpu.hold.patiently(|trial| launch(lab, trial, &streams, variant))?;
            lab.observe(format!("overlapped/{name}"), outcome.overlapped());
            if variant == Variant::SyncAtOnce {
                lab.record(Figure::microseconds("start-gap").unjudged(), outcome.start_gap());
                let bars = outcome.bars(|hold| format!("stream {}", hold + 1));
                lab.draw("Two threads that each launch and synchronise", bars);
            }
        }
    }
    Ok(())
}

fn launch(lab: &Lab, trial: Trial, streams: &[Stream], variant: Variant) -> Result<Outcome> {
    let thread = |stream: &mut &Stream| {
        trial.launch(stream)?;
        match variant {
            Variant::NoSync => return Ok(()),
            Variant::SleepFirst => std::thread::sleep(Duration::from_millis(1)),
            _ => {}
        }
        Ok(stream.synchronize()?)
    };
    std::thread::scope(|scope| {
        // The watcher makes no CUDA call, so it cannot nudge the driver into submitting a launch.
        scope.spawn(|| trial.release_when_running(THREADS));
        let own_streams = streams.iter().cycle().take(THREADS);
        let launched = in_threads(own_streams, |stream| Ok(stream.synchronize()?), thread);
        launched.and_then(|_| Ok(lab.gpu.context.synchronize()?))
    })?;
    trial.finish()
}

fn launch_then_sync(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("overlapped/launch-then-sync")?;
    if tally.mostly() {
        let gap = seen.show("start-gap")?;
        let summary = format!(
            "Kernels from two threads overlapped, though each thread synchronised its stream at \
             once ({tally} trials, starting {gap} apart)."
        );
        return Some(ok("overlaps", Allows, summary));
    }
    let summary = format!(
        "Kernels from two threads ran one after the other when each thread called \
         cudaStreamSynchronize right after its launch ({tally} trials overlapped)."
    );
    let verdict = hazard("serialized", Allows, summary).headline();
    let sleeping = seen.tally("overlapped/sleep-then-sync")?;
    let unsynchronised = seen.tally("overlapped/no-sync")?;
    Some(if sleeping.mostly() && unsynchronised.mostly() {
        verdict
            .cause(format!(
                "An immediate synchronisation keeps the other thread's launch off the GPU. That is \
                 the signature of Windows without hardware-accelerated GPU scheduling ({}).",
                scheduling(seen.machine)
            ))
            .fix(format!(
                "On Windows, turn that setting on or use the TCC driver. Otherwise launch \
                 everything before you synchronise ({unsynchronised} overlapped here, and \
                 {sleeping} with a 1 ms sleep first)."
            ))
    } else if seen.launches_block() {
        seen.blame_blocking_launches(verdict, "")
    } else {
        verdict
            .cause("Suspected: a shared or virtual GPU, since the other variants serialise too.")
            .fix("Run streams/concurrency-limit, which tells the usual causes apart.")
    })
}

fn scheduling(machine: &Machine) -> String {
    let model = machine.gpus.first().and_then(|gpu| gpu.driver_model.as_deref());
    let setting = machine.hardware_scheduling.map_or("unknown", |on| if on { "on" } else { "off" });
    format!(
        "here the driver model is {}, and that setting is {setting}",
        model.unwrap_or("unknown")
    )
}

fn per_thread_stream(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("overlapped/per-thread-stream")?;
    let summary = format!("On per-thread default streams, {tally} trials overlapped.");
    Some(if tally.mostly() {
        ok("overlaps", Allows, summary)
    } else {
        note("serialized", Allows, summary).cause("Suspected: the cause of launch-then-sync.")
    })
}

fn shared_stream(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("overlapped/shared-stream")?;
    let summary = format!("On one shared stream, {tally} trials overlapped.");
    Some(if tally.ever() {
        fault("overlaps", summary).cause("Suspected: the driver.").fix(REPORT_IT)
    } else {
        ok("serialized", Promises, summary)
    })
}
