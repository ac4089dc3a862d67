use cuprobe_driver::{ContextFlags, WaitPolicy};

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "streams/launch",
    revision: 1,
    question: "What does a launch cost, what does waiting for it cost, and when do launches block?",
    method: "A one-thread kernel that counts its launches is timed in the launch call alone, on the \
             device, in a launch-and-synchronise round trip under each wait policy, and replayed \
             from a graph. Launches are then queued behind a hold until one blocks.",
    rule: "A launch usually returns before its kernel has finished. Any call may block when an \
           internal resource runs out.",
    sources: &[source::EXECUTION, source::COPIES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("graph-replay", &["cheaper", "no-cheaper"], graph_replay),
        Diagnosis::new("launch-queue", &["fills", "not-observed", "always-blocks"], launch_queue),
    ],
};

const GRAPH_KERNELS: u32 = 100;
const MOST_QUEUED: u32 = 4096;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let counter = Counter::new(gpu, StreamKind::NonBlocking)?;
    let check = || counter.check();

    lab.measure(Figure::microseconds("launch").headline(), counter.launch_timer(), check)?;
    let on_device = gpu.device_timer(&counter.stream, || counter.launch())?;
    lab.measure(Figure::microseconds("on-device"), on_device, check)?;
    lab.measure(Figure::microseconds("round-trip"), wall_timer(|| counter.round_trip()), check)?;

    let graph = Counter::new(gpu, StreamKind::NonBlocking)?.into_graph(GRAPH_KERNELS)?;
    let replay = wall_timer(|| graph.launch().and_then(|()| graph.wait()));
    let figure = Figure::microseconds("in-graph").per(GRAPH_KERNELS as usize);
    lab.measure(figure, replay, || graph.check())?;

    if !lab.launches_block() {
        fill_the_queue(lab, &counter)?;
    }

    for (name, wait) in
        [("spin", WaitPolicy::Spin), ("yield", WaitPolicy::Yield), ("block", WaitPolicy::Block)]
    {
        let Some(gpu) = lab.second_context(ContextFlags { wait, map_host: false })? else { break };
        let counter = Counter::new(&gpu, StreamKind::NonBlocking)?;
        let figure = Figure::microseconds(format!("round-trip-{name}"));
        lab.measure(figure, wall_timer(|| counter.round_trip()), || counter.check())?;
    }
    Ok(())
}

/// A launch blocked if the hold ended during it, and it took a good share of the hold.
fn fill_the_queue(lab: &Lab, counter: &Counter) -> Result<()> {
    const HOLD: Duration = Duration::from_millis(150);
    let trial = lab.gpu.hold.trial(HOLD);
    let hold = trial.start(&counter.stream)?;
    let mut depth = None;
    for queued in 0..MOST_QUEUED {
        let in_call = time(|| counter.launch())?;
        if trial.has_ended(hold) {
            depth = (in_call > HOLD / 4).then_some(queued);
            break;
        }
    }
    trial.finish()?;
    counter.check()?;
    lab.observe("queue-filled", depth.is_some());
    if let Some(depth) = depth {
        lab.record_value(Figure::fact("queue-depth", "launches"), depth.into());
    }
    Ok(())
}

fn graph_replay(seen: &Evidence) -> Option<Verdict> {
    let blocking = seen.show("round-trip-block");
    let summary = format!(
        "A launch costs its thread {}, or {} with a cudaStreamSynchronize{}. In a graph of \
         {GRAPH_KERNELS}, a kernel costs {}.",
        seen.show("launch")?,
        seen.show("round-trip")?,
        blocking
            .map(|it| format!(" ({it} under cudaDeviceScheduleBlockingSync)"))
            .unwrap_or_default(),
        seen.show("in-graph")?
    );
    Some(if seen.ratio("launch", "in-graph")? > 1.3 {
        note("cheaper", Allows, summary)
            .cause("A graph is prepared once, and submitted whole.")
            .fix("Capture runs of short kernels in a graph.")
    } else {
        ok("no-cheaper", Allows, summary)
    })
}

fn launch_queue(seen: &Evidence) -> Option<Verdict> {
    if seen.launches_block() {
        let verdict = note("always-blocks", Allows, "Every launch waits for its kernel.");
        return Some(seen.blame_blocking_launches(verdict, ""));
    }
    Some(if seen.tally("queue-filled")?.ever() {
        let depth = seen.median("queue-depth")?;
        let summary =
            format!("Behind a running kernel, {depth:.0} launches returned and the next blocked.");
        note("fills", Allows, summary)
            .cause("The stream's launch queue is full.")
            .fix("Keep fewer launches than that in flight, or replay a graph.")
    } else {
        ok("not-observed", Allows, "No launch was seen to block behind a running kernel.")
    })
}
