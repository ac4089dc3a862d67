use cuprobe_kernels::hold::{spin, timer_tick};

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "streams/concurrency-limit",
    revision: 1,
    question: "How many kernels run at once, and why do mine not?",
    method: "One thread launches holds on 2 to 160 streams, and counts those that started before \
             any ended. It then queues two a stream, depth-first and breadth-first, and again in a \
             process with 32 connections. It launches grids that fill the GPU, and kernels of 1 µs \
             to 1 ms whose overlap is read from their own time stamps. Where CUDA_LAUNCH_BLOCKING \
             is set, a process without it is the control. Depth-first, twice as many can run at \
             once later on, when the first kernels have ended.",
    rule: "A GPU runs a limited number of kernels at once, and only while it has room for their \
           blocks. Streams share CUDA_DEVICE_MAX_CONNECTIONS work queues (8 by default), which can \
           make unrelated work wait.",
    sources: &[source::EXECUTION, source::VARIABLES],
    needs: &[],
    parts: &[Part::MAIN, MORE_CONNECTIONS, Part::UNBLOCKED],
    run,
    diagnose: &[
        Diagnosis::new("two-streams", &["overlaps", "serialized"], two_streams),
        Diagnosis::new("issue-order", &["matters", "does-not-matter"], issue_order),
        Diagnosis::new("full-grid", &["fills-the-gpu", "overlaps"], full_grid),
        Diagnosis::new("short-kernels", &["too-short", "overlaps"], short_kernels),
    ],
};

const MORE_CONNECTIONS: Part = Part {
    environment: &[("CUDA_DEVICE_MAX_CONNECTIONS", "32")],
    ..Part::named("more-connections")
};

const MOST_STREAMS: usize = 160;
/// Streams for the question of issue order: as many as there can be connections.
const ORDER_STREAMS: usize = 32;
const SHORT_STREAMS: usize = 8;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let one_thread = Launch::new(1, 1);
    let count = |id: &str, outcome: Outcome| {
        lab.record_value(
            Figure::fact(format!("at-once/{id}"), "kernels"),
            outcome.at_once() as f64,
        );
    };
    let streams = gpu.new_streams(StreamKind::NonBlocking, ORDER_STREAMS)?;
    let depth_first = || at_once(gpu, &streams, |launch| launch / 2, 2, one_thread);
    if lab.is(&MORE_CONNECTIONS) {
        count("depth-first-32-connections", depth_first()?);
        return Ok(());
    }

    let id =
        if lab.is(&Part::UNBLOCKED) { "overlapped/unblocked" } else { "overlapped/two-streams" };
    for _ in 0..3 {
        let outcome = at_once(gpu, &streams[..2], |launch| launch, 1, one_thread)?;
        lab.observe(id, outcome.overlapped());
    }
    if lab.is(&Part::UNBLOCKED) {
        return Ok(());
    }
    lab.launches_block();

    count("depth-first", depth_first()?);
    count("breadth-first", at_once(gpu, &streams, |launch| launch % ORDER_STREAMS, 2, one_thread)?);

    const BLOCK: u32 = 512;
    let room = gpu.context.device().attribute(Attribute::ThreadsPerMultiprocessor)?;
    let full = Launch::new(gpu.multiprocessors * (room / BLOCK), BLOCK);
    let outcome = at_once(gpu, &streams[..2], |launch| launch, 1, full)?;
    lab.observe(
        Sighting::new("overlapped/full-grid").param("blocks", full.grid[0]),
        outcome.overlapped(),
    );
    lab.draw(
        "Two grids that each fill the GPU",
        outcome.bars(|hold| format!("stream {}", hold + 1)),
    );

    time_short_kernels(lab, &streams[..SHORT_STREAMS])?;

    let streams = gpu.new_streams(StreamKind::NonBlocking, MOST_STREAMS)?;
    for used in [8, 32, MOST_STREAMS] {
        count(
            &format!("{used}-streams"),
            at_once(gpu, &streams[..used], |launch| launch, 1, one_thread)?,
        );
    }
    Ok(())
}

/// Launches `each` holds on every stream, in the order that `stream_of` gives.
fn at_once(
    gpu: &Gpu,
    streams: &[Stream],
    stream_of: impl Fn(usize) -> usize,
    each: usize,
    shape: Launch,
) -> Result<Outcome> {
    gpu.hold.patiently(|trial| {
        for launch in 0..streams.len() * each {
            trial.launch_grid(&streams[stream_of(launch)], shape)?;
        }
        // Windows keeps launches in a batch until it is asked about them.
        streams.iter().try_for_each(|stream| stream.is_done().map(drop))?;
        trial.release_when_running(streams.len())?;
        Ok(trial.finish()?.expecting(streams.len()))
    })
}

fn time_short_kernels(lab: &Lab, streams: &[Stream]) -> Result<()> {
    let gpu = &lab.gpu;
    let stamps = gpu.alloc::<u64>(Memory::Device, 2 * streams.len())?;
    let mut read = vec![0; 2 * streams.len()];

    // SAFETY: the kernel writes the first word.
    unsafe { gpu.stream.launch(&gpu.kernel(&timer_tick)?, Launch::new(1, 1), (stamps.ptr(),)) }?;
    gpu.stream.download(&mut read, stamps.all())?;
    if read[0] != u64::MAX {
        lab.record_value(Figure::fact("timer-tick", "ns"), read[0] as f64);
    }

    let kernel = gpu.kernel(&spin)?;
    for microseconds in [1, 10, 100, 1000].into_iter().flat_map(|length| [length; 3]) {
        for (index, stream) in streams.iter().enumerate() {
            let pair = stamps.slice(2 * index..2 * index + 2);
            // SAFETY: the kernel writes these two words.
            unsafe {
                stream.launch(&kernel, Launch::new(1, 1), (pair.ptr(), microseconds * 1000))
            }?;
        }
        gpu.context.synchronize()?;
        gpu.stream.download(&mut read, stamps.all())?;
        let running_at = |time| read.chunks(2).filter(|it| it[0] <= time && time < it[1]).count();
        let peak = read.chunks(2).map(|kernel| running_at(kernel[0])).fold(1, usize::max);
        lab.record_value(Figure::fact(format!("at-once/{microseconds}us"), "kernels"), peak as f64);
    }
    Ok(())
}

fn two_streams(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("overlapped/two-streams")?;
    if tally.mostly() {
        let most = seen.median(&format!("at-once/{MOST_STREAMS}-streams"))?;
        let summary = format!(
            "Small kernels that one thread put on different streams overlapped: {most} at once on \
             {MOST_STREAMS} streams."
        );
        return Some(ok("overlaps", Allows, summary));
    }
    let summary = format!(
        "Two one-block kernels on two streams ran one after the other ({tally} trials overlapped)."
    );
    let verdict = hazard("serialized", Allows, summary).headline();
    Some(if seen.launches_block() {
        seen.blame_blocking_launches(verdict, "overlapped/unblocked")
    } else {
        verdict
            .cause("Suspected: a profiler, or a virtual GPU that runs one kernel at a time.")
            .fix("Run without the profiler, or on a whole GPU.")
    })
}

/// The finer questions have no answer where even two small kernels do not overlap.
fn given_overlap(seen: &Evidence) -> Option<()> {
    seen.tally("overlapped/two-streams")?.mostly().then_some(())
}

fn issue_order(seen: &Evidence) -> Option<Verdict> {
    given_overlap(seen)?;
    let depth = seen.median("at-once/depth-first")?;
    let breadth = seen.median("at-once/breadth-first")?;
    let connected = seen.median("at-once/depth-first-32-connections")?;
    let best = breadth.max(connected);
    if depth >= 0.75 * best {
        let summary = format!(
            "With two kernels on each of {ORDER_STREAMS} streams, {depth} ran at once when issued \
             stream by stream, and {breadth} when issued in turns."
        );
        return Some(ok("does-not-matter", Allows, summary));
    }
    let summary = format!(
        "Only {depth} of {ORDER_STREAMS} streams got going before a kernel had ended, when each was \
         given its two kernels before the next."
    );
    let cause = "Streams share a few connections to the GPU, and a kernel that waits holds up the \
                 rest of its connection.";
    Some(hazard("matters", Allows, summary).cause_if(connected > depth, cause).fix(format!(
        "Set CUDA_DEVICE_MAX_CONNECTIONS=32 ({connected} at once here), or give every stream its \
         first kernel before any second ({breadth})."
    )))
}

fn full_grid(seen: &Evidence) -> Option<Verdict> {
    given_overlap(seen)?;
    let full = seen.result.observation("overlapped/full-grid")?;
    let (blocks, small) = (full.params.get("blocks")?, seen.tally("overlapped/two-streams")?);
    let summary = format!("Two kernels of {blocks} blocks overlapped in {} trials.", full.total());
    Some(if full.total().mostly() {
        ok("overlaps", Allows, summary)
    } else {
        note("fills-the-gpu", Allows, summary)
            .cause(
                "The first grid takes every multiprocessor, which leaves no room for the second.",
            )
            .fix(format!("Use smaller grids if they must overlap ({small} did with one block)."))
    })
}

fn short_kernels(seen: &Evidence) -> Option<Verdict> {
    given_overlap(seen)?;
    let (short, long) =
        (seen.median("at-once/1us")?, seen.median("at-once/1000us").filter(|&long| long > 1.0)?);
    let summary = format!("Of {SHORT_STREAMS} kernels of 1 µs, {short} ran at once.");
    Some(if short > long / 2.0 {
        ok("overlaps", Allows, summary)
    } else {
        note("too-short", Allows, summary)
            .cause("Each one ends before the host has launched the next.")
            .fix(format!("Give each launch more work ({long} kernels of 1 ms ran at once here)."))
    })
}
