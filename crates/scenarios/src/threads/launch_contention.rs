use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "threads/launch-contention",
    revision: 1,
    question: "Do threads that launch at the same time slow each other down? Do graphs help, and \
               does one thread's pinning hurt the rest?",
    method: "From 1 to 16 threads each launch 400 counting kernels on a stream of their own, one by \
             one and as graphs of 20. Each burst gives total throughput, and the median and 99th \
             percentile of the time in a launch. Then four threads launch and wait while a fifth \
             pins and frees 16 MiB in a loop, and again while it does nothing.",
    rule: "Any CUDA call may block while it contends for an internal resource.",
    sources: &[source::COPIES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("launch-scaling", &["contends", "scales"], launch_scaling),
        Diagnosis::new("pinning-neighbour", &["stalls", "harmless"], pinning_neighbour),
    ],
};

const LAUNCHES: usize = 400;
const GRAPH_KERNELS: usize = 20;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let new_counter = |_| Counter::new(gpu, StreamKind::NonBlocking);
    let mut counters = (0..MOST_THREADS).map(new_counter).collect::<Result<Vec<_>>>()?;
    for threads in THREAD_COUNTS.repeat(3) {
        let drain = |counter: &mut &mut Counter| Ok(counter.stream.synchronize()?);
        let burst = Burst::run(&mut counters[..threads], LAUNCHES, |it, _| it.launch(), drain)?;
        counters.iter().try_for_each(Counter::check)?;
        burst.record(lab, "launch");
    }

    for (name, is_pinning) in [("quiet", false), ("pinning", true)].repeat(2) {
        let is_over = AtomicBool::new(false);
        let neighbour = || -> Result<()> {
            while is_pinning && !is_over.load(Relaxed) {
                gpu.words(Memory::Pinned, 16 * MIB)?;
            }
            Ok(())
        };
        let burst = std::thread::scope(|scope| {
            let neighbour = std::thread::Builder::new()
                .name("pinning".into())
                .spawn_scoped(scope, neighbour)?;
            let burst = Burst::run(&mut counters[..4], 100, |it, _| it.round_trip(), |_| Ok(()));
            is_over.store(true, Relaxed);
            join(neighbour).and(burst)
        })?;
        counters.iter().try_for_each(Counter::check)?;
        lab.record(Figure::microseconds(format!("{name}-neighbour-p99")), burst.quantile(0.99));
    }

    let mut graphs = counters
        .into_iter()
        .map(|it| it.into_graph(GRAPH_KERNELS as u32))
        .collect::<Result<Vec<_>>>()?;
    for threads in THREAD_COUNTS.repeat(3) {
        let replays = LAUNCHES / GRAPH_KERNELS;
        let burst =
            Burst::run(&mut graphs[..threads], replays, |it, _| it.launch(), |it| it.wait())?;
        graphs.iter().try_for_each(|graph| graph.check())?;
        burst.record_rate(lab, "graph", GRAPH_KERNELS);
    }
    Ok(())
}

fn launch_scaling(seen: &Evidence) -> Option<Verdict> {
    let gain = seen.ratio("launch-rate/10", "launch-rate/1")?;
    let summary = format!(
        "A launch took {} alone and {} among ten threads (99th percentile {}), which together \
         launched {gain:.1} times as many kernels.",
        seen.show("launch-p50/1")?,
        seen.show("launch-p50/10")?,
        seen.show("launch-p99/10")?
    );
    Some(if gain < 5.0 {
        let graphs = seen.ratio("graph-rate/10", "launch-rate/10")?;
        note("contends", Allows, summary)
            .cause(seen.suspect_for_contention())
            .fix(format!("Replay graphs ({graphs:.1} times the throughput here)."))
    } else {
        ok("scales", Allows, summary)
    })
}

fn pinning_neighbour(seen: &Evidence) -> Option<Verdict> {
    let (pinning, quiet) = (seen.show("pinning-neighbour-p99")?, seen.show("quiet-neighbour-p99")?);
    let summary = format!(
        "While one thread pinned and freed memory, the slowest 1% of other threads' launches took \
         over {pinning}"
    );
    Some(if seen.ratio("pinning-neighbour-p99", "quiet-neighbour-p99")? > 5.0 {
        hazard("stalls", Allows, format!("{summary}."))
            .cause("cudaMallocHost and cudaFreeHost keep other threads out of the driver.")
            .fix(format!("Pin at start-up, and reuse the buffers ({quiet} here)."))
    } else {
        ok("harmless", Allows, format!("{summary}, and {quiet} while it did nothing."))
    })
}
